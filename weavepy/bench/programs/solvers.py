"""Linear and nonlinear equations."""

import math
from typing import Any

import numpy as np

from weavepy.bench.programs.registry import Arguments, Array, Rng, program


def charges(rng: Rng, n: int) -> Arguments:
    return rng.standard_normal((n, n)), 0.3, 1e-6


@program(charges, test=(24,), bench=(320,), numba=True)
def jacobi(rho: Array, screening: float, tolerance: float) -> tuple[Array, int]:
    """The screened Poisson equation in a grounded box."""
    phi = np.zeros_like(rho)
    error = 1.0
    iterations = 0
    while error > tolerance:
        old = phi.copy()
        phi[1:-1, 1:-1] = (
            old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2] + rho[1:-1, 1:-1]
        ) / (4 + screening)
        error = np.max(np.abs(phi - old))
        iterations += 1
    return phi, iterations


def rod(rng: Rng, n: int) -> Arguments:
    return rng.uniform(5, 10, n + 1), rng.standard_normal(n)


@program(rod, test=(400,), bench=(120_000,))
def conjugate_gradient(k: Array, b: Array, rtol: float = 1e-10, maxiter: int = 500) -> Array:
    """Solves u - (k u')' = b without forming the matrix."""

    def matvec(u: Array) -> Any:
        flux = k * np.diff(np.concatenate(([0.0], u, [0.0])))
        return u - np.diff(flux)

    x = np.zeros(len(b))
    r = b - matvec(x)
    p = r.copy()
    rs_old = r @ r
    target = rtol * np.linalg.norm(b)
    for _ in range(maxiter):
        Ap = matvec(p)
        alpha = rs_old / np.dot(p, Ap)
        x += alpha * p
        r -= alpha * Ap
        rs_new = r @ r
        if np.sqrt(rs_new) < target:
            break
        p = r + (rs_new / rs_old) * p
        rs_old = rs_new
    else:
        raise RuntimeError(f"no convergence in {maxiter} iterations")
    return x


def plate(rng: Rng, n: int) -> Arguments:
    T = np.full((n, n + 2), 20.0)
    T[0] = rng.uniform(90, 110, n + 2)
    return T, 1.75, 1e-5


@program(plate, test=(8,), bench=(32,), over_elements=True, numba=True, writes=True)
def over_relaxation(T: Array, omega: float, tol: float) -> int:
    """The steady temperature of a plate, in place. Returns the number of sweeps, or -1."""
    ny, nx = T.shape
    for sweep in range(10000):
        largest = 0.0
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                change = 0.25 * (T[i + 1, j] + T[i - 1, j] + T[i, j + 1] + T[i, j - 1]) - T[i, j]
                T[i, j] += omega * change
                if abs(change) > largest:
                    largest = abs(change)
        if largest < tol:
            return sweep + 1
    return -1


def positive_definite(rng: Rng, n: int) -> Arguments:
    G = rng.standard_normal((n, n))
    return G @ G.T / n + np.eye(n), rng.standard_normal(n)


@program(positive_definite, test=(44,), bench=(300,), numba=True)
def cholesky_solve(A: Array, b: Array) -> tuple[Array, float]:
    """The solution of A x = b, and log det A."""
    n = A.shape[0]
    L = np.zeros((n, n))
    for i in range(n):
        for j in range(i):
            L[i, j] = (A[i, j] - np.dot(L[i, :j], L[j, :j])) / L[j, j]
        pivot = A[i, i] - np.sum(L[i, :i] ** 2)
        if pivot <= 0:
            raise ValueError("the matrix is not positive definite")
        L[i, i] = np.sqrt(pivot)

    y = np.zeros(n)
    for i in range(n):
        y[i] = (b[i] - (L[i, :i] * y[:i]).sum()) / L[i, i]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (y[i] - (L[i + 1 :, i] * x[i + 1 :]).sum()) / L[i, i]
    return x, 2 * np.log(np.diag(L)).sum()


def soil_column(rng: Rng, n: int, steps: int) -> Arguments:
    return rng.uniform(5, 15, n), 0.8, steps


@program(soil_column, test=(42, 40), bench=(200, 400), over_elements=True, numba=True)
def crank_nicolson(u0: Array, r: float, nsteps: int) -> Array:
    """Diffusion from a surface whose temperature cycles, by the Thomas algorithm."""
    n = len(u0)
    u = u0.copy()
    cp = np.zeros(n)
    dp = np.zeros(n)
    for step in range(nsteps):
        dp[0] = 10.0 + 8.0 * math.sin(2 * math.pi * step / 48)
        for i in range(1, n - 1):
            rhs = (1 - r) * u[i] + 0.5 * r * (u[i - 1] + u[i + 1])
            m = 1 + r + 0.5 * r * cp[i - 1]
            cp[i] = -0.5 * r / m
            dp[i] = (rhs + 0.5 * r * dp[i - 1]) / m
        for i in range(n - 2, -1, -1):
            u[i] = dp[i] - cp[i] * u[i + 1]
    return u


def newton(u: Array, D2: Array, lam: float) -> Array:
    for _ in range(20):
        source = lam * np.exp(u)
        du = np.linalg.solve(D2 + np.diag(source), -(D2 @ u + source))
        u = u + du
        if np.abs(du).max() < 1e-9:
            return u
        if u.max() > 1.2:
            break
    raise ArithmeticError("Newton's method left the lower branch")


def loads(rng: Rng, n: int, count: int) -> Arguments:
    return n, np.linspace(0.1, 3.9, count)


@program(loads, test=(12, 42), bench=(80, 160))
def bratu_continuation(n: int, lambdas: Array) -> dict[str, Any]:
    """Follows the solution of u'' + lam exp(u) = 0 up to its fold, past which there is none."""
    h = 1 / (n + 1)
    D2 = (np.eye(n, k=1) - 2 * np.eye(n) + np.eye(n, k=-1)) / h**2
    u: Array = np.zeros(n)
    peaks, failed = [], []
    for lam in lambdas:
        try:
            u = newton(u, D2, lam)
        except (ArithmeticError, np.linalg.LinAlgError):
            failed.append(lam)
            continue
        peaks.append(u.max())
    return {"u": u, "peaks": np.array(peaks), "failed": failed}


def orbits(rng: Rng, n: int) -> Arguments:
    return rng.uniform(0, 2 * np.pi, n), rng.uniform(0, 0.9, n)


@program(orbits, test=(200,), bench=(25_000,), over_elements=True, numba=True)
def kepler(M: Array, ecc: Array) -> tuple[Array, Array]:
    """True anomalies and radii from mean anomalies."""
    nu = np.empty_like(M)
    radius = np.empty_like(M)
    for k in range(M.size):
        e = ecc[k]
        E = M[k] if e < 0.8 else np.pi
        delta = 1.0
        while abs(delta) > 1e-12:
            delta = (E - e * np.sin(E) - M[k]) / (1 - e * np.cos(E))
            E -= delta
        nu[k] = 2 * math.atan2(
            math.sqrt(1 + e) * math.sin(E / 2), math.sqrt(1 - e) * math.cos(E / 2)
        )
        radius[k] = 1 - e * np.cos(E)
    return nu, radius
