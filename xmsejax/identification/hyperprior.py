"""The error to expect in regularized taps, allowing for the error in what was tuned.

A kernel that decays rules out a late response that is merely too faint to see, so the bands allow for one.
The posterior is also averaged over the kernel's overall scale, whose prior is even in the output amplitude
that it stands for, and along each shape in turn, whose prior is a broad bell about the centre of its axis.
"""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy import linalg, special

from xmsejax.identification.regression import triangle_of
from xmsejax.identification.solution import Part, Solution, visible_root
from xmsejax.kernels import SS

# The faint response's variance falls to this share over the taps.
_FAINT_DECAY = 0.1
# A walk along a shape ends where the log posterior has fallen this far.
_FALL = 4.0
# Its steps, in the shape's coordinate, grow from the first to the longest.
_FIRST_STEP = 0.3
_LONGEST_STEP = 1.0
_MAX_STEPS = 20
# The bell's deviation, in the widths of the axis.
_BELL = 2.0
# The scales run from a hundredth of the noise's amplitude to ten times the output's, in these steps.
_LOG_SCALE_STEP = 0.1
_LOG_SCALE_MARGIN = np.log(100.0)


class _Node(NamedTuple):
    """The posterior at one shape, averaged over the scale."""

    log_weight: float
    mean: np.ndarray
    within: np.ndarray
    between: np.ndarray
    """Roots of the mean covariance, and of the covariance of the mean."""


class TuningError(NamedTuple):
    root: np.ndarray
    """A root of what the tuning adds to the taps' posterior covariance."""
    scatter: np.ndarray
    """For each tap, the variance of its estimate over the hyper-parameters."""


def tuning_error(solution: Solution, root: np.ndarray) -> TuningError:
    """``root`` is that of the posterior covariance under the tuned kernel."""
    R = solution.triangle[:, :-1] / np.sqrt(solution.variance)
    seen = R @ root
    roots = [root[:, :0]]
    scatters = []
    first = 0
    for part in solution.parts:
        taps = slice(first, first + len(part.triangle) - 1)
        first = taps.stop
        if not part.kernel.tuned:
            # A kernel with nothing to tune is the user's own prior, and is taken at its word.
            scatters.append(np.zeros(len(part.triangle) - 1))
            continue
        second_moment, scatter = _average(part, solution.variance, solution.theta[taps])
        tuned = root[taps] @ root[taps].T
        # The averaging only ever widens the bands.
        sizes = np.sqrt(np.maximum(second_moment.diagonal() + tuned.diagonal(), 1e-290))
        values, vectors = np.linalg.eigh((second_moment - tuned) / sizes / sizes[:, None])
        averaging = sizes[:, None] * vectors[:, values > 0] * np.sqrt(values[values > 0])
        own = np.c_[averaging, _faint_response(part, solution.variance)]
        # An input that moves with this one takes up that error, with the opposite sign.
        joint = -root @ (seen.T @ (R[:, taps] @ own)) if len(solution.parts) > 1 else own
        joint[taps] = own
        roots.append(joint)
        scatters.append(scatter)
    return TuningError(np.hstack(roots), np.concatenate(scatters))


def _faint_response(part: Part, variance: float) -> np.ndarray:
    """A root of the error from a further response of unknown scale, smooth and as slow as the taps allow."""
    R = part.triangle[:, :-1]
    root = _prior_root(part, part.hyper)
    seen = R @ root / np.sqrt(variance)
    # To that response, the tuned one is noise.
    others = triangle_of(np.c_[np.eye(len(R)), seen])
    whitened = linalg.solve_triangular(others, part.triangle, trans="T")
    hyper = {"scale": 1.0, "decay": _FAINT_DECAY ** (1 / (3 * R.shape[1]))}
    node = _node(Part(SS(), hyper, whitened), hyper, variance, scaled=True)
    faint = np.c_[node.within, node.between, node.mean]
    # The tuned estimate takes up part of it.
    weights = linalg.solve_triangular(others, whitened[:, :-1] @ faint)
    return faint - root @ (seen.T @ weights) / np.sqrt(variance)


def _average(part: Part, variance: float, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of ``(θ − theta)(θ − theta)ᵀ``, and the scatter of the posterior mean."""
    tuned = part.kernel.tuned
    scales = [name for name, free in tuned.items() if free.is_scale]
    shapes = [name for name in tuned if name not in scales and np.ndim(part.hyper[name]) == 0]
    hyper = dict(part.hyper)
    if not any(np.any(hyper[name]) for name in scales):
        hyper |= {name: np.ones(np.shape(hyper[name])) for name in scales}
    lines = [_walk(part, hyper, name, variance, bool(scales)) for name in shapes]
    lines = lines or [[_node(part, hyper, variance, bool(scales))]]
    second_moment = np.zeros((len(theta), len(theta)))
    scatter = np.zeros(len(theta))
    for nodes in lines:
        weights = special.softmax(np.array([node.log_weight for node in nodes]))
        mean = weights @ [node.mean for node in nodes]
        for weight, node in zip(weights / len(lines), nodes, strict=True):
            root = np.c_[node.within, node.between, node.mean - theta]
            second_moment += weight * (root @ root.T)
            scatter += weight * (np.sum(node.between**2, axis=1) + (node.mean - mean) ** 2)
    return second_moment, scatter


def _walk(part: Part, hyper: dict[str, Any], name: str, variance: float, scaled: bool) -> list[_Node]:
    """Nodes along one shape, outwards from its tuned value, each weighted by the interval that it covers."""
    free = part.kernel.tuned[name]
    axis = free.axis
    low = axis.coordinate(free.low)
    high = axis.coordinate(free.high)

    def at(coordinate: float) -> _Node:
        node = _node(part, hyper | {name: float(axis.value(np.asarray(coordinate)))}, variance, scaled)
        bell = ((coordinate - axis.centre) / (_BELL * axis.width)) ** 2 / 2
        return node._replace(log_weight=node.log_weight - bell)

    start = axis.coordinate(float(np.clip(hyper[name], free.low, free.high)))
    nodes = {start: at(start)}
    for sign in (-1, 1):
        coordinate = start
        for count in range(_MAX_STEPS):
            coordinate += sign * min(_FIRST_STEP * 2**count, _LONGEST_STEP)
            if not low < coordinate < high:
                break
            nodes[coordinate] = at(coordinate)
            if nodes[coordinate].log_weight < max(node.log_weight for node in nodes.values()) - _FALL:
                break
    places = sorted(nodes)
    widths = np.gradient(places) if len(places) > 1 else [1.0]
    return [
        nodes[place]._replace(log_weight=nodes[place].log_weight + np.log(width))
        for place, width in zip(places, widths, strict=True)
    ]


def _prior_root(part: Part, hyper: dict[str, Any]) -> np.ndarray:
    R = part.triangle[:, :-1]
    P = part.kernel.build(R.shape[1], {name: np.asarray(value) for name, value in hyper.items()})
    return visible_root(np.asarray(P), part.triangle)


def _node(part: Part, hyper: dict[str, Any], variance: float, scaled: bool) -> _Node:
    """One singular value decomposition gives the posterior at every scale."""
    R = part.triangle[:, :-1] / np.sqrt(variance)
    z = part.triangle[:, -1] / np.sqrt(variance)
    root = _prior_root(part, hyper)
    left, strengths, right = np.linalg.svd(R @ root, full_matrices=False)
    seen = z @ left
    scales = np.ones((1, 1))
    log_weights = np.zeros(1)
    if scaled and strengths.any():
        powers = np.arange(-2 * _LOG_SCALE_MARGIN, np.log1p(z @ z) + _LOG_SCALE_MARGIN, _LOG_SCALE_STEP)
        scales = np.exp(powers)[:, None] / np.sum(strengths**2)
        log_weights = powers / 2
    kept = 1 / (1 + scales * strengths**2)
    log_weights = (
        log_weights + (np.log(kept).sum(axis=1) - kept @ seen**2 - np.sum((z - left @ seen) ** 2)) / 2
    )
    weights = special.softmax(log_weights)
    means = scales * kept * strengths * seen
    mean = weights @ means
    likely = weights > np.finfo(float).eps
    back = root @ right.T
    return _Node(
        log_weight=float(log_weights.max() - np.log(weights.max())),
        mean=back @ mean,
        within=back * np.sqrt(weights @ (scales * kept)),
        between=back @ ((means[likely] - mean).T * np.sqrt(weights[likely])),
    )
