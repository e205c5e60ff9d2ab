"""Tune a kernel for many datasets of one design, by the fastest route that fits."""

from jax.custom_batching import sequential_vmap

from xmsejax._internal.arrays import Eta, Index, Matrix, Scalar, batched, each_row, is_traced
from xmsejax._internal.module import Module
from xmsejax.linalg.cholesky import solve_upper
from xmsejax.linalg.rays import SpectralRay, Spectrum, column_sum
from xmsejax.search.interpolation import interpolate
from xmsejax.search.lattice import Lattice, suits_lattice, tabulate
from xmsejax.search.objective import Objective, Solutions, tunes_only_scale
from xmsejax.search.scale import tune_scale, unit_scale_kernel
from xmsejax.search.shapes import block_size
from xmsejax.search.tuning import tune


@batched
def relative_risks(objective: Objective, eta: Eta) -> Scalar:
    """``Dense.relative_risk`` for each dataset at its tuned values."""

    def risk(datasets: Index) -> Scalar:
        risks = objective.pick(datasets).evaluate(eta[datasets]).relative_risk
        return objective.xp.broadcast_to(risks, datasets.shape)

    return each_row(objective.xp, risk, objective.count, block_size(objective.data.order))


class Route(Module):
    """The work that datasets share, done once. This base class shares none, and searches for each dataset."""

    @batched
    def solve(self, objective: Objective) -> Solutions:
        tuned = tune(objective)

        def shift(datasets: Index) -> Matrix:
            return objective.pick(datasets).evaluate(tuned.eta[datasets]).shift

        return Solutions(
            each_row(objective.xp, shift, objective.count, block_size(objective.data.order)),
            tuned.eta,
            tuned.status,
        )

    def relative_risks(self, objective: Objective, solutions: Solutions) -> Scalar:
        return relative_risks(objective, solutions.eta)


class _ScaleOnly(Route):
    """One decomposition, and then O(n) for each cost."""

    spectrum: Spectrum
    back: Matrix
    """From the eigenbasis to θ."""

    def _unexplained(self, objective: Objective, eta: Matrix) -> Matrix:
        return 1 / (1 + self.spectrum.values.T * (eta.prod(axis=1) / objective.data.noise_var))

    @batched
    def solve(self, objective: Objective) -> Solutions:
        ray = SpectralRay(self.spectrum, objective.data)  # type: ignore[arg-type]
        tuned = tune_scale(objective, ray)
        shifts = -self.back @ (ray.z[0] * self._unexplained(objective, tuned.eta))
        return Solutions(shifts.T, tuned.eta, tuned.status)

    @batched
    def relative_risks(self, objective: Objective, solutions: Solutions) -> Scalar:
        shares = (self.back**2).sum(axis=0)
        saved = shares @ self._unexplained(objective, solutions.eta)
        return (column_sum(solutions.shift.T**2) / objective.data.noise_var - 2 * saved) / shares.sum()


class _Interpolated(Route):
    lattice: Lattice

    @batched
    def solve(self, objective: Objective) -> Solutions:
        # Under a plain vmap, every turn of a loop would copy the whole table.
        solve = sequential_vmap(batched(interpolate)) if is_traced(objective) else interpolate
        return solve(objective.replace(precise=False), self.lattice)


@batched
def plan_route(pilots: Objective) -> Route:
    """The route for datasets that scatter as ``lattice.pilots`` do, which show where to look."""
    R = pilots.data.R
    if tunes_only_scale(pilots.kernel, len(R)):
        spectrum = Spectrum.of(R, unit_scale_kernel(pilots.kernel, len(R)))
        return _ScaleOnly(spectrum, solve_upper(R, spectrum.U[0]))
    if suits_lattice(pilots.kernel, len(R)):
        return _Interpolated((sequential_vmap(batched(tabulate)) if is_traced(pilots) else tabulate)(pilots))
    return Route()
