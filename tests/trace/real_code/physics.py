import math

import numpy
import numpy as np
from numpy import exp, ones, roll, where, zeros, zeros_like
from scipy.special import erfc

from real_code.inputs import case

VELOCITIES = np.array([(x, y) for x in (0, 1, -1) for y in (0, 1, -1)])
WEIGHTS = np.array([16, 4, 4, 4, 1, 1, 4, 1, 1]) / 36


class Oscillator:
    def __init__(self, damping):
        self.damping = damping

    def slope(self, state):
        x, v = state
        return np.array([v, self.damping * (1 - x**2) * v - x])


@case("f8[m, m]", 0.1)
def heat_step(u, alpha):
    new = u.copy()
    new[1:-1, 1:-1] += alpha * (
        u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    )
    new[0, :] = new[-1, :] = 0
    new[:, 0] = new[:, 1]
    new[:, -1] = 1.0
    return new, np.abs(new - u).max()


@case("f8[m, m]", "f8[m, m]", 0.1, 4)
def pressure_poisson(p, b, dx, sweeps):
    for _ in range(sweeps):
        old = p.copy()
        around = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]
        p[1:-1, 1:-1] = (around - dx**2 * b[1:-1, 1:-1]) / 4
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[:, 0] = p[:, 1]
        p[-1, :] = 0
    return p


@case("f4[c, c, c]")
def laplacian_3d(u):
    out = -6 * u
    for axis in range(u.ndim):
        out += roll(u, 1, axis) + roll(u, -1, axis)
    return out


@case("f8[m, m]")
def red_black_sweep(u):
    for i, j in ((1, 1), (2, 2), (1, 2), (2, 1)):
        vertical = u[i - 1 : -2 : 2, j:-1:2] + u[i + 1 :: 2, j:-1:2]
        u[i:-1:2, j:-1:2] = 0.25 * (vertical + u[i:-1:2, j - 1 : -2 : 2] + u[i:-1:2, j + 1 :: 2])


@case("unit[m, m]", "unit[m, m]", {"feed": 0.055, "kill": 0.062})
def gray_scott(u, v, rates):
    def laplace(z):
        return roll(z, 1, 0) + roll(z, -1, 0) + roll(z, 1, 1) + roll(z, -1, 1) - 4 * z

    reaction = u * v * v
    u += 0.16 * laplace(u) - reaction + rates["feed"] * (1 - u)
    v += 0.08 * laplace(v) + reaction - (rates["feed"] + rates["kill"]) * v
    return u, v


@case("f4[m, m]", "f4[m, m]", "f4[m, m]")
def maxwell_step(ez, hx, hy):
    hx[:, :-1] -= 0.5 * (ez[:, 1:] - ez[:, :-1])
    hy[:-1, :] += 0.5 * (ez[1:, :] - ez[:-1, :])
    ez[1:, 1:] += 0.5 * (hy[1:, 1:] - hy[:-1, 1:] - hx[1:, 1:] + hx[1:, :-1])
    ez[ez.shape[0] // 2, ez.shape[1] // 2] += 1


@case("positive[9, m, m]", 0.6)
def lattice_boltzmann(f, tau):
    rho = numpy.sum(f, axis=0)
    ux = numpy.sum(f * VELOCITIES[:, 0, None, None], axis=0) / rho
    uy = numpy.sum(f * VELOCITIES[:, 1, None, None], axis=0) / rho
    out = zeros(f.shape)
    for i, ((cx, cy), w) in enumerate(zip(VELOCITIES, WEIGHTS, strict=True)):
        cu = 3 * (cx * ux + cy * uy)
        balance = rho * w * (1 + cu + cu**2 / 2 - 1.5 * (ux**2 + uy**2))
        out[i] = roll(f[i] - (f[i] - balance) / tau, (cx, cy), axis=(0, 1))
    return out


@case("f8[m, 3]", "positive[m, 1]", 0.1)
def gravity(pos, mass, softening):
    x, y, z = pos[:, 0:1], pos[:, 1:2], pos[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    inverse = dx**2 + dy**2 + dz**2 + softening**2
    inverse[inverse > 0] = inverse[inverse > 0] ** (-1.5)
    return np.hstack(((dx * inverse) @ mass, (dy * inverse) @ mass, (dz * inverse) @ mass))


@case("f8[m, 3]", 5.0)
def lennard_jones(pos, box):
    delta = pos[:, None] - pos[None, :]
    delta -= box * np.round(delta / box)
    r2 = (delta * delta).sum(-1)[np.triu_indices(len(pos), k=1)] + 0.8
    r6 = r2[r2 < 6.25] ** -3
    return 4 * np.sum(r6 * r6 - r6)


@case("positive[n]", "f8[n]", 0.8)
def screened_coulomb(r, charges, alpha):
    force = erfc(alpha * r) / r + 2 * alpha / math.sqrt(math.pi) * exp(-((alpha * r) ** 2))
    return charges * force / r**2


@case("f8[n, 2]", "f8[n, 2]", 0.01)
def bounce(pos, vel, dt):
    vel[:, 1] -= 9.81 * dt
    pos += vel * dt
    outside = (pos < -1) | (pos > 1)
    vel[outside] *= -0.9
    np.clip(pos, -1, 1, out=pos)
    return 0.5 * (vel**2).sum()


@case(Oscillator(0.5), "f8[2, n]", 0.01)
def runge_kutta(system, y, h):
    k1 = system.slope(y)
    k2 = system.slope(y + h / 2 * k1)
    k3 = system.slope(y + h / 2 * k2)
    k4 = system.slope(y + h * k3)
    return y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


@case("f8[n]", "f8[n]", 12)
def mandelbrot(cx, cy, limit):
    x, y = zeros_like(cx), zeros_like(cy)
    counts, alive = zeros(cx.shape, int), ones(cx.shape, bool)
    for _ in range(limit):
        x[alive], y[alive] = (
            x[alive] ** 2 - y[alive] ** 2 + cx[alive],
            2 * x[alive] * y[alive] + cy[alive],
        )
        alive &= x * x + y * y < 4
        counts += alive
    return counts


@case("positive[n]", "unit[n]")
def kepler(mean_anomaly, e):
    anomaly = mean_anomaly + 0.85 * e
    for _ in range(6):
        anomaly -= (anomaly - e * np.sin(anomaly) - mean_anomaly) / (1 - e * np.cos(anomaly))
    return anomaly


@case("f8[n]", 0.4)
def limited_advection(q, courant):
    def minmod(a, b):
        return where(a * b > 0, np.sign(a) * np.minimum(abs(a), abs(b)), 0.0)

    ghost = np.r_[q[-2:], q, q[:2]]
    jump = np.diff(ghost)
    flux = ghost[1:-2] + 0.5 * (1 - courant) * minmod(jump[:-2], jump[1:-1])
    return q - courant * np.diff(flux)


@case("f8[m, m]", "f8[m, m]", 0.5)
def vorticity(u, v, spacing):
    du_dy, _ = np.gradient(u, spacing)
    return np.gradient(v, spacing, axis=1) - du_dy


@case("unit[n]", 64)
def cloud_in_cell(x, cells):
    left = np.floor(x * cells).astype(int)
    share = x * cells - left
    density = np.bincount(left, weights=1 - share, minlength=cells)
    density += np.bincount(np.mod(left + 1, cells), weights=share, minlength=cells)
    return density[left] * (1 - share) + density[(left + 1) % cells] * share


@case("bool[m, m]", "unit[m, m]", 0.4)
def ising_half_sweep(up, chance, beta):
    spins = 2 * up.astype(np.int8) - 1
    field = roll(spins, 1, 0) + roll(spins, -1, 0) + roll(spins, 1, 1) + roll(spins, -1, 1)
    even = np.indices(spins.shape).sum(axis=0) % 2 == 0
    spins[even & (chance < exp(-2 * beta * spins * field))] *= -1
    return spins, abs(spins.mean())


@case("positive[n]")
def spline_kernel(q):
    near, far = (lambda q: 1 - 1.5 * q**2 + 0.75 * q**3), (lambda q: 0.25 * (2 - q) ** 3)
    return np.piecewise(q, [q < 1, (q >= 1) & (q < 2)], [near, far, 0.0]) / np.pi


@case("rising[m]", "positive[m]")
def radiance(frequency, temperature):
    nu, t = np.meshgrid(frequency / frequency.max(), temperature)
    return np.trapezoid(2 * nu**3 / np.expm1(nu / t), frequency, axis=1)


@case("f8[n]")
def rosenbrock(x):
    value = sum(100.0 * (x[1:] - x[:-1] ** 2.0) ** 2.0 + (1 - x[:-1]) ** 2.0)
    slope = np.zeros_like(x)
    slope[:-1] = -400 * x[:-1] * (x[1:] - x[:-1] ** 2) - 2 * (1 - x[:-1])
    slope[1:] += 200 * (x[1:] - x[:-1] ** 2)
    return value, slope


@case("f8[n]", "<r[n]", "<r[n]", "f8[r]")
def sparse_product(values, rows, cols, x):
    y = np.zeros(len(x))
    np.add.at(y, rows, values * x[cols])
    return y
