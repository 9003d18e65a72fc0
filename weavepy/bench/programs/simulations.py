"""Systems that are stepped through time."""

from typing import Any

import numpy as np

from weavepy.bench.programs.registry import Arguments, Array, Rng, program


def layered_earth(rng: Rng, n: int, steps: int) -> Arguments:
    speed = np.full((n, n), 1500.0)
    speed[n // 3 :] = 2500.0
    return speed + rng.normal(0, 20, (n, n)), 10.0, 0.002, steps


@program(layered_earth, test=(32, 48), bench=(400, 120))
def acoustic_wave(c: Array, dx: float, dt: float, nt: int) -> tuple[Array, Array]:
    """The pressure from a Ricker source, and its record along a line of receivers."""
    nz, nx = c.shape
    courant = c.max() * dt / dx
    assert courant < 1 / np.sqrt(2), f"unstable: the Courant number is {courant:.2f}"
    p, p_old, p_new = np.zeros((nz, nx)), np.zeros((nz, nx)), np.zeros((nz, nx))
    seismogram = np.zeros((nt, nx))
    coefficient = (c[1:-1, 1:-1] * dt / dx) ** 2
    for it in range(nt):
        lap = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * p[1:-1, 1:-1]
        p_new[1:-1, 1:-1] = 2 * p[1:-1, 1:-1] - p_old[1:-1, 1:-1] + coefficient * lap
        arg = (np.pi * 25 * (it * dt - 0.04)) ** 2
        p_new[5, nx // 2] += (1 - 2 * arg) * np.exp(-arg)
        p_old, p, p_new = p, p_new, p_old
        seismogram[it] = p[2]
    return p, seismogram


def seir(t: float, y: Array, params: dict[str, float]) -> Array:
    susceptible, exposed, infectious, _ = y
    beta = params["beta"] * (1 + params["seasonality"] * np.cos(2 * np.pi * t / 365))
    infections = beta * susceptible * infectious
    onsets = params["sigma"] * exposed
    recoveries = params["gamma"] * infectious
    return np.array([-infections, infections - onsets, onsets - recoveries, recoveries])


def outbreak(rng: Rng, steps: int) -> Arguments:
    params = {"beta": 0.35, "seasonality": 0.2, "sigma": 0.2, "gamma": 0.1}
    return [0.99, 0.005, 0.005, 0.0], np.linspace(0, 160, steps + 1), params


@program(outbreak, test=(80,), bench=(4000,))
def epidemic(y0: list[float], t: Array, params: dict[str, float]) -> tuple[Array, float]:
    """An SEIR model by Runge-Kutta steps, and the day of its peak."""
    y = np.zeros((len(t), len(y0)))
    y[0] = y0
    for n in range(len(t) - 1):
        h = t[n + 1] - t[n]
        k1 = seir(t[n], y[n], params)
        k2 = seir(t[n] + h / 2, y[n] + h * k1 / 2, params)
        k3 = seir(t[n] + h / 2, y[n] + h * k2 / 2, params)
        k4 = seir(t[n] + h, y[n] + h * k3, params)
        y[n + 1] = y[n] + (h / 6) * (k1 + 2 * k2 + 2 * k3 + k4)
    return y, t[np.argmax(y[:, 2])]


class Cluster:
    def __init__(self, mass: Array, pos: Array, vel: Array, softening: float = 0.2) -> None:
        self.mass = mass
        self.pos = pos
        self.vel = vel
        self.softening = softening
        self.time = 0.0
        self.acc = self.accelerations()

    def accelerations(self) -> Any:
        d = self.pos[np.newaxis, :, :] - self.pos[:, np.newaxis, :]
        inv_r3 = (np.sum(d**2, axis=-1) + self.softening**2) ** -1.5
        return np.einsum("ijk,ij,j->ik", d, inv_r3, self.mass)

    def step(self, dt: float) -> None:
        self.vel += 0.5 * dt * self.acc
        self.pos += dt * self.vel
        self.acc = self.accelerations()
        self.vel += 0.5 * dt * self.acc
        self.time += dt

    @property
    def kinetic_energy(self) -> float:
        return float(0.5 * np.sum(self.mass[:, None] * self.vel**2))


def stars(rng: Rng, n: int, steps: int) -> Arguments:
    mass = rng.uniform(0.5, 1.5, n) / n
    return Cluster(mass, rng.normal(0, 1, (n, 3)), rng.normal(0, 0.3, (n, 3))), 0.01, steps


@program(stars, test=(16, 40), bench=(180, 60), writes=True)
def star_cluster(cluster: Cluster, dt: float, nsteps: int) -> list[tuple[float, float]]:
    history = []
    for step in range(nsteps):
        cluster.step(dt)
        if step % 10 == 0:
            history.append((cluster.time, cluster.kinetic_energy))
    return history


def magnet(rng: Rng, n: int, sweeps: int) -> Arguments:
    return n, 2.1, sweeps, 1925


@program(magnet, test=(7, 8), bench=(20, 40), over_elements=True)
def ising(L: int, T: float, sweeps: int, seed: int) -> tuple[Array, float]:
    """Metropolis flips of single spins. Gives the lattice and its mean magnetisation."""
    rng = np.random.default_rng(seed)
    spins = rng.choice([-1, 1], size=(L, L))
    magnetisation = []
    for _ in range(sweeps):
        for _ in range(L * L):
            i = rng.integers(L)
            j = rng.integers(L)
            field = (
                spins[(i + 1) % L, j] + spins[i - 1, j] + spins[i, (j + 1) % L] + spins[i, j - 1]
            )
            dE = 2 * spins[i, j] * field
            if dE <= 0 or rng.random() < np.exp(-dE / T):
                spins[i, j] *= -1
        magnetisation.append(abs(spins.mean()))
    return spins, np.mean(magnetisation[sweeps // 2 :])


def barrier(rng: Rng, n: int, steps: int) -> Arguments:
    x = np.linspace(-30, 30, n, endpoint=False)
    return x, 2 / np.cosh(x) ** 2, 2.0, 6 / steps, steps


@program(barrier, test=(128, 40), bench=(4096, 400))
def wave_packet(x: Array, V: Array, k0: float, dt: float, steps: int) -> tuple[Array, float]:
    """A weakly nonlinear Schroedinger equation by split steps, and the share that tunnels."""
    dx = x[1] - x[0]
    k = 2 * np.pi * np.fft.fftfreq(x.size, d=dx)
    psi = np.exp(-((x + 6) ** 2) / 4 + 1j * k0 * x)
    psi /= np.sqrt(np.sum(np.abs(psi) ** 2) * dx)
    kinetic = np.exp(-0.5j * k**2 * dt)
    for _ in range(steps):
        psi *= np.exp(-1j * dt * (V + 0.1 * np.abs(psi) ** 2))
        psi = np.fft.ifft(kinetic * np.fft.fft(psi))
    density = (psi.conj() * psi).real
    return psi, density[x > 0].sum() * dx


def crystal(rng: Rng, side: int, steps: int) -> Arguments:
    sites = 1.12 * (np.indices((side, side)).reshape(2, -1).T + 0.5)
    pos = np.ascontiguousarray(sites + rng.normal(0, 0.02, sites.shape))
    return pos, rng.normal(0, 0.3, pos.shape), 1.12 * side, 0.004, steps


@program(crystal, test=(3, 40), bench=(6, 60), over_elements=True, numba=True, writes=True)
def lennard_jones(pos: Array, vel: Array, box: float, dt: float, nsteps: int) -> Array:
    """Moves atoms in a periodic square, and gives the potential energy at each step."""
    n = pos.shape[0]
    cutoff2 = min(2.5, box / 2) ** 2
    energy = np.zeros(nsteps)
    for step in range(nsteps):
        force = np.zeros((n, 2))
        for i in range(n - 1):
            for j in range(i + 1, n):
                dx = pos[i, 0] - pos[j, 0]
                dy = pos[i, 1] - pos[j, 1]
                dx -= box * round(dx / box)
                dy -= box * round(dy / box)
                r2 = dx * dx + dy * dy
                if r2 > cutoff2:
                    continue
                s6 = 1.0 / r2**3
                f = 24 * s6 * (2 * s6 - 1) / r2
                force[i, 0] += f * dx
                force[i, 1] += f * dy
                force[j, 0] -= f * dx
                force[j, 1] -= f * dy
                energy[step] += 4 * s6 * (s6 - 1)
        for i in range(n):
            for d in range(2):
                vel[i, d] += dt * force[i, d]
                pos[i, d] = (pos[i, d] + dt * vel[i, d]) % box
    return energy


def reservoir(rng: Rng, n: int, seconds: int) -> Arguments:
    return np.where(np.arange(n) < n // 2, 2.0, 1.0), 1.0, float(seconds)


@program(reservoir, test=(50, 8), bench=(200, 400), numba=True)
def dam_break(h0: Array, dx: float, t_end: float, g: float = 9.81) -> tuple[Array, Array, int]:
    """Shallow water between two walls, by Lax-Friedrichs with an adaptive time step."""
    h = h0.copy()
    hu = np.zeros_like(h)
    t = 0.0
    steps = 0
    while t < t_end:
        u = hu / h
        dt = min(0.8 * dx / np.max(np.abs(u) + np.sqrt(g * h)), t_end - t)
        flux = hu * u + 0.5 * g * h**2
        h[1:-1] = 0.5 * (h[2:] + h[:-2]) - dt / (2 * dx) * (hu[2:] - hu[:-2])
        hu[1:-1] = 0.5 * (hu[2:] + hu[:-2]) - dt / (2 * dx) * (flux[2:] - flux[:-2])
        h[0], h[-1] = h[1], h[-2]
        hu[0], hu[-1] = -hu[1], -hu[-2]
        t += dt
        steps += 1
    return h, hu / h, steps
