"""A reduction in Cython, on the pool that weavepy's Python functions use."""

from libc.math cimport sqrt
from libc.stdint cimport int64_t
from weave cimport WEAVE_OK, weave_reduce, weave_reducer


cdef int sum_squares(int64_t start, int64_t stop, void *partial, void *context) noexcept nogil:
    cdef const double *values = <const double *>context
    cdef double total = 0
    cdef int64_t i
    for i in range(start, stop):
        total += values[i] * values[i]
    (<double *>partial)[0] = total
    return 0


cdef int add(void *left, const void *right, void *context) noexcept nogil:
    (<double *>left)[0] += (<const double *>right)[0]
    return 0


def norm(const double[::1] values):
    """The Euclidean norm, with the same bits at every thread count."""
    cdef weave_reducer reducer = weave_reducer(sizeof(double), sum_squares, add)
    cdef double total = 0
    cdef int status = WEAVE_OK
    if values.shape[0]:
        with nogil:
            status = weave_reduce(0, values.shape[0], &reducer, &total, <void *>&values[0], NULL)
    if status != WEAVE_OK:
        raise RuntimeError(f"weave_reduce returned {status}")
    return sqrt(total)
