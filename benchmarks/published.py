"""What docs/benchmarks.md publishes: the runs that are stored, and the rows of each table."""

from dataclasses import dataclass

MODELS = {
    "compile-minilm": "MiniLM, 32 tokens",
    "compile-distilgpt2": "distilgpt2, 64 tokens",
    "compile-resnet18": "ResNet-18, one image",
    "compile-mlp-step": "An MLP's training step",
    "compile-cnn-step": "A small CNN's",
    "compile-transformer-step": "A small transformer's",
}

# `weavepy bench` with these arguments writes results/NAME.json.
RUNS = {
    "kernels": "loss add kernel outer-exp likelihood complex -r 11",
    "sums": "tessellate-backward bias-gradient column-sum axes -r 11",
    "indexing": "write sparse ordered sorting -r 11",
    "products": "matmul linear rows conv2d* bfloat16 -r 11",
    "layers": "softmax layer-norm xor-step modulation minilm -r 11",
    "attention": "causal-attention* -s 1Ki,4Ki,8Ki -c weavepy,torch -r 3",
    "programs": "benchmarks/all_programs.py -r 5",
    "compile": "compile -r 11",
    # One round of one model each, because only then does inductor start with nothing.
    **{f"{name}-first": f"{name} --first -r 1 -c weavepy,torch.compile" for name in MODELS},
    "dask": "dask -r 11",
    "runs": "run -r 3",
    "first": "loss kernel-stencil xor-step -s 32,64Ki -c weavepy,numpy --first -r 3",
    "loops": "numba-loop skewed-loop python-tasks map solve-ivp c -r 11",
    "crowded": "loss c-loop -s 96,16Ki,1Mi -t 36 -r 9",
    "contended": "c-loop -s 96,128Ki,1Mi --contend -r 9",
    "openmp": "omp -c weavepy,lib*,one-thread,*-alone -r 15",
    "openmp-crowded": "omp-job -s small -t 16 -c weavepy,lib*,one-thread -r 7",
    # libgomp's default takes minutes on these.
    "openmp-contended": "omp-c omp-job --contend -c weavepy,libomp,*-passive,one-thread -r 9",
    "openmp-contended-default": "omp-job -s small --contend -c weavepy,libgomp -r 3",
}


@dataclass(frozen=True)
class Row:
    """The cases of some runs whose workloads and sizes match, beside the peers that match.

    Each field but the label holds names or wildcards, separated by spaces.
    """

    label: str
    runs: str
    workloads: str
    sizes: str = "*"
    peers: str = "*"


_C_TASKS = "c-fib c-queens c-tree c-scope c-fork-*"

# Against the best peer of each case, warm.
SPEED = {
    "fused": [
        Row("A logistic loss", "kernels", "loss"),
        Row("`a + b` on 32 elements", "kernels", "add"),
        Row("Five everyday kernels", "kernels", "kernel-*"),
        Row("A sum over an outer product", "kernels", "outer-exp"),
        Row("A likelihood with `gammaln`", "kernels", "likelihood"),
        Row("Complex numbers", "kernels", "complex-*"),
        Row("The gradient of a tessellation", "sums", "tessellate-backward"),
        Row("A bias's gradient, and column sums", "sums", "bias-gradient column-sum"),
        Row("Sums over every subset of axes", "sums", "axes-*"),
        Row("Writes to 32 rows", "indexing", "write-*", "32-*"),
        Row("Writes to 64 Ki rows", "indexing", "write-*", "64Ki-*"),
        Row("Sparse masks and indices", "indexing", "sparse-*"),
        Row("`cumsum` and `bincount`", "indexing", "ordered-*"),
        Row("Sorts, medians and selections", "indexing", "sorting-*"),
    ],
    "programs": [
        Row("Whole programs, against NumPy", "programs", "program", peers="numpy"),
        Row("Those that numba compiles, against it", "programs", "program", peers="numba"),
        Row("`solve_ivp`, with a fused right-hand side", "loops", "solve-ivp"),
    ],
    "networks": [
        Row("Matrix products", "products", "matmul linear"),
        Row("Products of 1 to 128 rows", "products", "rows-*"),
        Row("Convolutions", "products", "conv2d*"),
        Row("Softmax and layer norm", "layers", "softmax layer-norm"),
        Row("Causal attention and its gradient", "attention", "*"),
        Row("bfloat16", "products", "bfloat16-*"),
        Row("A training step of a tiny network", "layers", "xor-step"),
        Row("StyleGAN2's modulation, with gradients", "layers", "modulation"),
        Row("MiniLM, written in NumPy", "layers", "minilm"),
    ],
    "dask": [
        Row("16 Mi elements", "dask", "*", "16Mi"),
        Row("1 Mi elements", "dask", "*", "1Mi"),
    ],
    "loops": [
        Row("A C loop of up to 4 Ki elements", "loops", "c-loop", "96 1Ki 4Ki"),
        Row("From 16 Ki to 16 Mi", "loops", "c-loop", "??Ki ???Ki *Mi"),
        Row("With the workers asleep", "loops", "c-asleep"),
        Row("With uneven work", "loops", "c-skewed"),
        Row("With 36 threads; and the loss", "crowded", "*"),
        Row("As two copies at once", "contended", "*"),
        Row("C tasks, against other runtimes", "loops", _C_TASKS, peers="lib* onetbb"),
        Row("The same, against serial code", "loops", _C_TASKS, peers="serial"),
        Row("A numba body", "loops", "numba-loop"),
        Row("Python tasks", "loops", "python-tasks"),
        Row("`wp.map`", "loops", "map-*"),
    ],
}

COMPILE = [Row(label, "compile", name) for name, label in MODELS.items()]

_CONSTRUCTS = "omp-c-region omp-c-barrier omp-c-for omp-c-ordered omp-c-dynamic"
_TASKS = "omp-c-fib omp-c-tree omp-c-flat omp-c-taskloop omp-c-chain*"
OPENMP = [
    Row("Regions, barriers and loops", "openmp", _CONSTRUCTS),
    Row("Tasks", "openmp", _TASKS),
    Row("A solver that spins on flags", "openmp", "omp-c-flags"),
    Row("OpenBLAS at n = 128", "openmp", "omp-c-openblas"),
    Row("A PyTorch op and a fused call in turn", "openmp", "omp-in-turn"),
    Row("Training jobs", "openmp", "omp-job-*"),
    Row("Small jobs with 16 threads", "openmp-crowded", "*"),
    Row("Two copies: regions, barriers and loops", "openmp-contended", _CONSTRUCTS),
    Row("Two copies: tasks", "openmp-contended", _TASKS),
    Row("Two copies: the solver", "openmp-contended", "omp-c-flags"),
    Row("Two copies: OpenBLAS", "openmp-contended", "omp-c-openblas"),
    Row("Two copies: small jobs", "openmp-contended*", "omp-job-*", "small"),
    Row("Two copies: medium jobs", "openmp-contended", "omp-job-*", "medium"),
]

# Against each of the peers, in a column of its own.
SIDE_BY_SIDE = {
    "compile": (COMPILE, ["torch", "torch.compile", "torch.compile-frozen"]),
    "openmp": (OPENMP, ["libgomp", "libgomp-passive", "libomp", "one-thread"]),
}

# From the first call of a process. Each row is one job.
_JOBS = [
    Row("One call of the loss, 64 Ki elements", "first", "loss", "64Ki"),
    Row("One training step of a tiny network", "first", "xor-step", "32"),
    Row("A loss at 300 lengths", "runs", "run-loss", "first"),
    Row("At 300 more", "runs", "run-loss", "next"),
    Row("A pairwise density at 300 lengths", "runs", "run-pairwise", "first"),
    Row("At 300 more", "runs", "run-pairwise", "next"),
    Row("An ODE with `if t < 500`", "runs", "run-ode"),
    Row("One step of training a transformer", "runs", "run-transformer-step"),
    Row("MiniLM on 200 sentences", "runs", "run-minilm"),
    Row("distilgpt2, 64 tokens", "runs", "run-distilgpt2"),
]
WHOLE_RUNS = {
    "whole runs": _JOBS,
    "first compiled calls": [Row(label, f"{name}-first", name) for name, label in MODELS.items()],
}

NOT_PLOTTED = "axes-* sorting-* sparse-* write-*"
