"""The Mandelbrot set, as a loop over tiles with a numba body.

Points inside the set take hundreds of steps and most others a few, so an even split of the image
would leave threads idle. Here they steal what remains. Needs numba.
"""

import functools
import timeit

import numba
import numpy as np

import weavepy as wp

SHAPE = (768, 1024)
MOST_STEPS = 255


@numba.njit
def escape_times(starts, stops, real, imaginary, steps):
    for row in range(starts[0], stops[0]):
        for column in range(starts[1], stops[1]):
            c = complex(real[column], imaginary[row])
            z, step = 0j, 0
            while step < MOST_STEPS and z.real * z.real + z.imag * z.imag <= 4:
                z = z * z + c
                step += 1
            steps[row, column] = step


def main() -> None:
    real, imaginary = np.linspace(-2.1, 0.7, SHAPE[1]), np.linspace(-1.2, 1.2, SHAPE[0])
    steps, expected = np.zeros(SHAPE, np.uint8), np.zeros(SHAPE, np.uint8)
    parallel = functools.partial(wp.parallel_for, SHAPE, escape_times, real, imaginary, steps)
    serial = functools.partial(escape_times, (0, 0), SHAPE, real, imaginary, expected)

    # The first call of each compiles it.
    times = [min(timeit.repeat(run, number=1, repeat=3)) for run in (parallel, serial)]
    np.testing.assert_array_equal(steps, expected)

    for row in steps[16::32, ::14]:
        print("".join(" .:-=+*#@"[int(step).bit_length()] for step in row))
    print("The image agrees with a serial run.")
    print(
        f"{wp.get_num_threads()} threads: {times[0] * 1e3:.1f} ms, serial: {times[1] * 1e3:.1f} ms"
    )


if __name__ == "__main__":
    main()
