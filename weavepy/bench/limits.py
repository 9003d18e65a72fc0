"""Measures the machine's read bandwidth and float32 FLOP rate.

The probes are plain LLVM IR on Python threads. They use neither weavepy's compiler nor its pool,
so a fault in those cannot lower the bar that they are held to.
"""

import ctypes
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

from weavepy.bench.results import Bandwidth, Limits
from weavepy.bench.units import Ki, Mi

_WORKING_SETS = [32 * Ki << step for step in range(15)]  # to 512 MiB
# Enough independent chains to hide the latency of two FMA units, within 16 registers.
_FMA_CHAINS = 12
_READ_CHAINS = 8
_TRIALS = 4
_BYTES_PER_TRIAL = 256 * Mi
_FMA_STEPS = 4_000_000
_I64 = ir.IntType(64)
_Probe = Callable[[int, int, int], None]


def measure_limits(threads: int, cpus: int) -> Limits:
    team = min(threads, cpus)
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    engine = _compile(lanes, features.flatten())
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    read, fma = (signature(engine.get_function_address(name)) for name in ("read", "multiply_add"))
    step_bytes = _READ_CHAINS * lanes * 4
    # Each thread has a page-aligned slice, whose first page takes the probe's result.
    slice_bytes = (_WORKING_SETS[-1] // team // (4 * Ki) + 2) * 4 * Ki
    memory = np.ones((team * slice_bytes + 4 * Ki) // 4, np.float32)
    base = memory.ctypes.data + -memory.ctypes.data % (4 * Ki)
    slices = [base + i * slice_bytes for i in range(team)]
    with ThreadPoolExecutor(team, initializer=_pinner(team, cpus)) as pool:
        bandwidth = []
        for working_set in _WORKING_SETS:
            steps = max(1, working_set // team // step_bytes)
            passes = max(1, _BYTES_PER_TRIAL * team // working_set)
            seconds = _quickest(pool, read, slices, steps, passes)
            bandwidth.append(Bandwidth(working_set, team * steps * step_bytes * passes / seconds))
        seconds = _quickest(pool, fma, slices, _FMA_STEPS, 1)
    return Limits(threads, team * _FMA_STEPS * _FMA_CHAINS * lanes * 2 / seconds, bandwidth)


def _pinner(team: int, cpus: int) -> Callable[[], None] | None:
    """Gives each thread a CPU when all are used. With some to spare, the kernel chooses better."""
    if team < cpus or not hasattr(os, "sched_setaffinity"):
        return None
    unused = os.sched_getaffinity(0)
    return lambda: os.sched_setaffinity(0, {unused.pop()})


def _quickest(
    pool: ThreadPoolExecutor, probe: _Probe, slices: list[int], steps: int, passes: int
) -> float:
    """The least time, over a few trials, from the first thread's start to the last one's end."""
    barrier = threading.Barrier(len(slices))

    def run(address: int) -> tuple[float, float]:
        barrier.wait(60)
        start = time.perf_counter()
        probe(address, steps, passes)
        return start, time.perf_counter()

    trials = [list(pool.map(run, slices)) for _ in range(_TRIALS)]
    return min(max(end for _, end in spans) - min(spans)[0] for spans in trials)


def _compile(lanes: int, features: str) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    vector = ir.VectorType(ir.FloatType(), lanes)
    module = ir.Module()
    module.triple = llvm.get_process_triple()
    multiply_add = ir.Function(
        module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32"
    )
    half = ir.Constant(vector, [0.5] * lanes)

    def read(builder: ir.IRBuilder, total: ir.Value, address: ir.Value) -> ir.Value:
        return builder.fadd(total, builder.load(address, align=4))

    def fma(builder: ir.IRBuilder, total: ir.Value, _: ir.Value) -> ir.Value:
        return builder.call(multiply_add, [total, half, half])

    _emit_probe(module, "read", vector, _READ_CHAINS, read)
    _emit_probe(module, "multiply_add", vector, _FMA_CHAINS, fma)
    target = llvm.Target.from_triple(module.triple)
    machine = target.create_target_machine(cpu=llvm.get_host_cpu_name(), features=features, opt=3)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return engine


def _emit_probe(
    module: ir.Module, name: str, vector: ir.Type, chains: int, update: Callable[..., ir.Value]
) -> None:
    """Emits `name(page, steps, passes)`. A step updates each chain from the data after `page`."""
    signature = ir.FunctionType(ir.VoidType(), [vector.as_pointer(), _I64, _I64])
    function = ir.Function(module, signature, name)
    page, steps, passes = function.args
    entry, outer, inner, latch, done = (function.append_basic_block() for _ in range(5))
    builder = ir.IRBuilder(entry)
    data = builder.gep(page, [_I64(4 * Ki // (vector.count * 4))])
    # Loaded starting values keep LLVM from merging chains that would otherwise be equal.
    starts = [builder.load(builder.gep(data, [_I64(i)]), align=4) for i in range(chains)]
    builder.branch(outer)

    builder.position_at_end(outer)
    passes_done = builder.phi(_I64)
    builder.branch(inner)

    builder.position_at_end(inner)
    step = builder.phi(_I64)
    totals = [builder.phi(vector) for _ in starts]
    row = builder.gep(data, [builder.mul(step, _I64(chains))])
    updated = [update(builder, t, builder.gep(row, [_I64(i)])) for i, t in enumerate(totals)]
    for total, start, value in zip(totals, starts, updated, strict=True):
        total.add_incoming(start, outer)
        total.add_incoming(value, inner)
    _count(builder, step, steps, outer, latch)

    builder.position_at_end(latch)
    for i, value in enumerate(updated):
        builder.store(value, builder.gep(page, [_I64(i)]), align=4)
    _count(builder, passes_done, passes, entry, done)
    ir.IRBuilder(done).ret_void()


def _count(
    builder: ir.IRBuilder, counter: ir.PhiInstr, stop: ir.Value, before: ir.Block, after: ir.Block
) -> None:
    """Closes a loop whose counter runs from 0 to `stop`."""
    following = builder.add(counter, _I64(1))
    counter.add_incoming(_I64(0), before)
    counter.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, stop), counter.parent, after)
