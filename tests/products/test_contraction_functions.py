"""NumPy's contractions give NumPy's values, shapes, dtypes and kinds of error."""

import itertools

import numpy as np
import pytest
from support.interpreter import run
from support.strict import fuse

from weavepy.compiler import graph
from weavepy.compiler.trace.labels import Factor, sum_of_products

F4 = np.dtype(np.float32)


def arrays(*shapes, dtype=np.float32):
    rng = np.random.default_rng(0)
    return [np.asarray(rng.integers(-3, 4, shape)).astype(dtype) for shape in shapes]


def assert_like_numpy(function, *operands, runner=run):
    try:
        want = function(*(x.copy() for x in operands))
    except (ValueError, TypeError, IndexError) as error:
        with pytest.raises(TypeError if isinstance(error, TypeError) else ValueError):
            runner(function, *operands)
        return
    got = runner(function, *operands)
    np.testing.assert_array_equal(got, want, strict=True)
    assert type(got) is type(want)


SHAPES = [(), (1,), (3,), (0,), (2, 3), (3, 3), (3, 1), (3, 0), (0, 3), (4, 3, 3), (2, 1, 2, 3)]
NAMES = ["matmul", "dot", "vdot", "inner", "vecdot", "matvec", "vecmat", "tensordot"]


@pytest.mark.parametrize("name", [name for name in NAMES if hasattr(np, name)])
def test_every_pair_of_shapes(name):
    for shapes in itertools.product(SHAPES, repeat=2):
        assert_like_numpy(lambda a, b: getattr(np, name)(a, b), *arrays(*shapes))


@pytest.mark.parametrize("function", [np.matmul, np.dot, lambda a, b: np.einsum("ij,jk", a, b)])
def test_every_pair_of_dtypes(function):
    for left, right in itertools.product("?bBiQqefd", repeat=2):
        (a,), (b,) = arrays((4, 5), dtype=left), arrays((5, 2), dtype=right)
        if "Q" in (left, right):
            a, b = (np.clip(x, 0, 3).astype(x.dtype) for x in (a, b))
        assert_like_numpy(lambda a, b: function(a, b), a, b)


def in_place(a, b):
    a = a.copy()
    a @= b
    return a


def write_through(subscripts, a):
    a = a.copy()
    np.einsum(subscripts, a)[0] = 9
    return a


CALLS = [
    (lambda a, b: a @ b.T, (2, 3), (4, 3)),
    (lambda a, b: a.dot(b), (2, 3), (3,)),
    (lambda a: np.dot(a, 2.5), (2, 3)),
    (lambda a: [[1, 2]] @ a, (2, 3)),
    (in_place, (2, 3), (3, 3)),
    (in_place, (2, 3), (3, 4)),
    (lambda a: write_through("ji", a), (3, 2)),
    (lambda a, b: np.matmul(a, b, dtype=np.float64), (2, 3), (3, 4)),
    (lambda a, b: np.matmul(a, b, dtype=np.int32), (2, 3), (3, 4)),
    (lambda a, b: np.matmul(a, b, np.zeros((2, 4))), (2, 3), (3, 4)),
    (lambda a, b: np.matmul(a, b, out=np.zeros((2, 4), int)), (2, 3), (3, 4)),
    (lambda a, b: np.matmul(a, b, axes=[(2, 0), (0, 1), (1, 0)]), (3, 5, 2), (3, 4, 5)),
    (lambda a, b: np.matmul(a, b, axis=0), (3, 3), (3, 3)),
    (lambda a, b: np.dot(a, b, out=np.zeros((2, 4), np.float32)), (2, 3), (3, 4)),
    (lambda a, b: np.dot(a, b, out=np.zeros((2, 4))), (2, 3), (3, 4)),
    (lambda a, b: np.vecdot(a, b, axis=0), (3, 4), (3, 1)),
    (lambda a, b: np.vecdot(a, b, axis=0, keepdims=True), (3, 4), (3, 4)),
    (lambda a, b: np.vecdot(a, b, keepdims=True), (3, 4), (4,)),
    (lambda a, b: np.vecdot(a, b, axes=[0, 1]), (3, 4), (4, 3)),
    (lambda a, b: np.linalg.vecdot(a, b, axis=-2), (3, 4), (3, 4)),
    (lambda a, b: np.linalg.matmul(a, b), (3, 4), (4, 2)),
    (lambda a, b: np.tensordot(a, b, 0), (2, 3), (4,)),
    (lambda a, b: np.tensordot(a, b, (0, -1)), (2, 3), (4, 2)),
    (lambda a, b: np.linalg.tensordot(a, b, axes=([2, 0], [0, 1])), (2, 3, 4), (4, 2, 5)),
    (lambda a, b: np.tensordot(a, b, ([0, 1], [0])), (2, 2), (2, 2)),
    (lambda a, b: np.tensordot(a, b, ([0, 0], [0, 1])), (2, 2), (2, 2)),
    (lambda *xs: np.linalg.multi_dot(xs), (2, 3), (3, 4)),
    (lambda *xs: np.linalg.multi_dot(xs), (3,), (3, 4), (4, 5), (5,)),
    (lambda *xs: np.linalg.multi_dot(xs), (2, 3), (3, 1), (1, 5), (5, 2), (2, 2), (2, 6), (6,)),
    (lambda *xs: np.linalg.multi_dot(xs), (2, 3), (1, 4), (4, 2)),
    (lambda *xs: np.linalg.multi_dot(xs), (2, 3), (3,), (3, 2)),
    *((lambda a, n=n: np.linalg.matrix_power(a, n), (2, 3, 3)) for n in (0, 1, 2, 5)),
    (lambda a, b: np.einsum(a, [0, 30], b, [30, 2]), (2, 3), (3, 4)),
    (lambda a, b: np.einsum(a, [..., 27], b, [1], [1, ...]), (2, 3), (4,)),
    (lambda a: np.einsum(a, [52]), (2,)),
    (lambda a, b: np.einsum("i,i", a, b, dtype=np.float64), (3,), (3,)),
    (lambda a, b: np.einsum("i,i", a, b, dtype=np.int64), (3,), (3,)),
    (lambda a, b: np.einsum("ij,jk", a, b, optimize=True), (2, 3), (3, 4)),
    (lambda a, b: np.einsum("i,j", a, b, out=np.zeros((3, 2))), (3,), (2,)),
]


@pytest.mark.parametrize("case", CALLS)
def test_arguments(case):
    assert_like_numpy(case[0], *arrays(*case[1:]))


EINSUMS = """
    ij,jk ij,jk->ki ji ii ii->i iij->ji ij-> ij->j Ba,aC ...ij,...jk ...i,i i...,i...->...
    i,i i,j ij,ij->ij ,ij-> bij,bjk->bik ij,kl->il iij,jkk->ik ij,jk,kl ab,bc,cd,de,ef,fa->
    i,i,i->i bi,ij,bj->b ...,... a...b->b...a
    ij,jk->ii ij->k ...i->i i1 i..,i ij->i->j ...i...
"""


@pytest.mark.parametrize("subscripts", EINSUMS.split())
def test_einsum_with_random_extents(subscripts):
    rng = np.random.default_rng(1)
    for _ in range(25):
        extents = dict(enumerate(rng.choice([0, 1, 2, 2, 3, 3, 3, 4], 128)))
        shapes = []
        for text in subscripts.partition("->")[0].split(","):
            text = text.replace("...", "12"[rng.integers(3) :])
            shape = [extents[ord(letter)] for letter in text]
            shapes.append([rng.choice([n, 1, 5], p=[0.88, 0.1, 0.02]) if n else 0 for n in shape])
        assert_like_numpy(lambda *xs: np.einsum(subscripts, *xs), *arrays(*shapes))


def test_a_chain_is_multiplied_in_a_cheap_order():
    shapes = {"ij": (500, 2), "jk": (2, 500), "kl": (500, 500), "l": (500,)}
    terms = [Factor(graph.parameter(0, shape, F4), labels) for labels, shape in shapes.items()]
    nodes = graph.topological_order([sum_of_products(terms, "i", F4)])
    assert max(node.size for node in nodes if node.kind is graph.Kind.CONTRACT) == 500


def test_a_write_to_a_diagonal_is_refused():
    with pytest.raises(ValueError, match="fill_diagonal"):
        run(lambda a: write_through("ii->i", a), *arrays((3, 3)))


def test_a_mismatch_names_the_shapes_and_the_line():
    with pytest.raises(ValueError, match=r"(?s)\(2, 3\) and \(4, 5\) not aligned.*a @ b"):
        run(lambda a, b: a @ b, *arrays((2, 3), (4, 5)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: a @ a[0, 0], "does not have enough dimensions"),
        (lambda a: np.matmul(a, a, axes=[(0, 1)]), "axes"),
        (lambda a: np.einsum("ij->ii", a), "subscript 'i' multiple times"),
        (lambda a: np.linalg.multi_dot([a, a[0], a]), "two-dimensional"),
    ],
)
def test_a_malformed_call_gets_numpys_error_and_the_line(function, message):
    with pytest.raises(ValueError, match=rf"(?s){message}.*at .*lambda a: "):
        fuse(function)(*arrays((3, 3)))


@pytest.mark.parametrize("optimize", [True, "optimal"])
@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f8"])
def test_an_optimised_einsum_takes_any_number_of_operands(optimize, dtype):
    vector, matrix = np.ones(2, dtype), np.eye(2, dtype=dtype)
    subscripts = "ij," + ",".join("i" * 70) + "->j"
    got = run(lambda v, m: np.einsum(subscripts, m, *[v] * 70, optimize=optimize), vector, matrix)
    np.testing.assert_array_equal(got, vector, strict=True)
