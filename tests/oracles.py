"""Independent NumPy versions of the mathematics, written from the paper's N-by-N definitions."""

from fractions import Fraction

import numpy as np
from scipy import linalg, optimize, special


def kernel(name, n, scale=1.0, decay=None, correlation=None, length=None):
    k, l = np.meshgrid(np.arange(1.0, n + 1), np.arange(1.0, n + 1), indexing="ij")
    m, least = np.maximum(k, l), np.minimum(k, l)
    entries = {
        "Ridge": lambda: np.eye(n),
        "DI": lambda: np.eye(n) * decay**k,
        "TC": lambda: decay**m,
        "DC": lambda: decay ** ((k + l) / 2) * correlation ** abs(k - l),
        "SS": lambda: decay ** (k + l + m) / 2 - decay ** (3 * m) / 6,
        "HF": lambda: (-1) ** (k + l) * decay**m,
        "SE": lambda: np.exp(-((k - l) ** 2) / (2 * length**2)),
        "CS": lambda: k * l * least / 2 - least**3 / 6,
    }
    return scale * entries[name]()


def regressors(u, n):
    return linalg.toeplitz(u, np.r_[u[0], np.zeros(n - 1)])


def posterior_mean(Phi, y, P, noise_var):
    return P @ Phi.T @ np.linalg.solve(Phi @ P @ Phi.T + noise_var * np.eye(len(y)), y)


def cost(criterion, Phi, y, P, noise_var, alpha):
    """(8b), (9b) or (11b)."""
    Q = Phi @ P @ Phi.T + noise_var * np.eye(len(y))
    H = Phi @ P @ Phi.T @ np.linalg.inv(Q)
    residual = np.sum((y - H @ y) ** 2)
    if criterion == "eb":
        return y @ np.linalg.solve(Q, y) + alpha * np.linalg.slogdet(Q)[1]
    if criterion == "sure":
        return residual + 2 * alpha * noise_var * np.trace(H)
    return residual + alpha * residual * (1 / (1 - np.trace(H) / len(y)) ** 2 - 1)


class DenseSearch:
    """The lowest cost of each row of ``Y`` by brute force, at unit noise variance and alpha."""

    def __init__(self, name, fixed, criterion, Phi, Y):
        Q, self.R = np.linalg.qr(Phi)
        self.name, self.fixed, self.criterion, self.N = name, fixed, criterion, len(Phi)
        self.Z = Y @ Q
        self.rss = np.sum((Y - self.Z @ Q.T) ** 2, axis=1)

    def _combine(self, quadratic, logdet, residual, dof, rss):
        if self.criterion == "eb":
            return rss + quadratic + logdet
        if self.criterion == "sure":
            return rss + residual + 2 * dof
        return (rss + residual) / (1 - dof / self.N) ** 2

    def cost_at(self, row, **hyper):
        n, z = len(self.R), self.Z[row]
        M = self.R @ kernel(self.name, n, **(self.fixed | hyper)) @ self.R.T + np.eye(n)
        factor = linalg.cho_factor(M)
        a, dof = linalg.cho_solve(factor, z), n - np.trace(linalg.cho_solve(factor, np.eye(n)))
        return self._combine(z @ a, 2 * np.log(np.diag(factor[0])).sum(), a @ a, dof, self.rss[row])

    def lowest(self, points, polish=True):
        """Scan ``points`` values of each free shape and a fine grid of scales, then polish the best."""
        axes = {"decay": special.expit(np.linspace(-4.5, 9, points))}
        if self.name == "DC":
            axes["correlation"] = np.tanh(np.sinh(np.linspace(-2.4, 2.4, points)))
        if self.name == "SE":
            axes = {"length": np.geomspace(0.2, 100, points)}
        axes = {name: values for name, values in axes.items() if name not in self.fixed}
        ladder = np.exp(np.arange(-8, 24, 0.1 if axes else 0.01))
        lowest, where = np.full(len(self.Z), np.inf), np.zeros((len(self.Z), 1 + len(axes)))
        for index in np.ndindex(*map(len, axes.values())):
            shape = {name: values[i] for (name, values), i in zip(axes.items(), index, strict=True)}
            d, U = np.linalg.eigh(self.R @ kernel(self.name, len(self.R), **self.fixed, **shape) @ self.R.T)
            w, energy = 1 / (1 + np.outer(np.maximum(d, 0), ladder / d[-1])), (self.Z @ U) ** 2
            sums = energy @ w, -np.log(w).sum(0), energy @ w**2, (1 - w).sum(0)
            costs = self._combine(*sums, self.rss[:, None])
            best = costs.argmin(1)
            value = costs[np.arange(len(best)), best]
            better = value < lowest
            lowest[better] = value[better]
            where[better, 0], where[better, 1:] = np.log(ladder[best[better]] / d[-1]), list(shape.values())
        if polish and axes:
            bounds = [(None, None), *((values[0], values[-1]) for values in axes.values())]
            for row, start in enumerate(where):
                bounds[0] = (start[0] - 3, start[0] + 3)

                def objective(x, row=row):
                    return self.cost_at(row, scale=np.exp(x[0]), **dict(zip(axes, x[1:], strict=True)))

                found = optimize.minimize(objective, start, bounds=bounds, options={"maxiter": 15}).fun
                lowest[row] = min(lowest[row], found)
        return lowest

    def gaps(self, hyper, lowest):
        """How far the cost at each row's ``hyper`` lies above ``lowest``."""
        hyper = {name: np.asarray(values) for name, values in hyper.items()}
        rows = range(len(self.Z))
        return np.array([self.cost_at(i, **{k: v[i] for k, v in hyper.items()}) for i in rows]) - lowest


def exact_posterior(P, Phi, y, noise_var):
    """The mean and covariance, by Gauss-Jordan elimination on ``(P ΦᵀΦ + σ² I)`` in rational numbers."""
    P, Phi, y, noise = (np.vectorize(Fraction)(a) for a in (P, Phi, y, noise_var * np.eye(len(P))))
    table = np.c_[P @ (Phi.T @ Phi) + noise, P @ (Phi.T @ y), P @ noise]
    for k in range(len(P)):
        row = table[k] / table[k, k]
        table -= np.outer(table[:, k], row)
        table[k] = row
    return table[:, len(P)].astype(float), table[:, len(P) + 1 :].astype(float)
