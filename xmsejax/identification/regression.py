"""Reduce records of any length to a small triangle, on the host, so that their length compiles nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Choices of structure look at no more rows than this; the estimate uses them all.
SAMPLED_ROWS = 50_000
_BLOCK_ENTRIES = 2**17
# Inner products square the condition, so past this they give way to a slower QR.
_GRAM_CONDITION = 3e4
# Relative to a signal's size, less variation than this is rounding.
_ROUNDING = 1e-13


class Lagged(NamedTuple):
    """The regression of ``y[t − j]`` on the inputs before it, for each shift j from 0 to ``depth``.

    The columns of ``triangle`` are ``order + depth`` lags of each input and ``1 + depth`` lags of y, free of
    offsets and rotated so that every inner product between them is kept.
    """

    triangle: np.ndarray
    order: int
    depth: int
    rows: int
    """The number of rows, less one for each offset."""
    means: np.ndarray
    """For each record, the mean of each column, or NaN if it has no rows."""

    def shifted(self, shift: int, matrix: np.ndarray | None = None) -> np.ndarray:
        """``[Φ y]``, ``shift`` samples earlier, from the triangle or another matrix with its columns."""
        starts = np.arange(0, len(self.triangle), self.order + self.depth)
        columns = np.append(starts[:-1, None] + np.arange(self.order), starts[-1]) + shift
        return (self.triangle if matrix is None else matrix)[:, columns]

    @property
    def energies(self) -> np.ndarray:
        """Each input's sum of squares, averaged over its lags."""
        return np.sum(self.shifted(0)[:, :-1] ** 2, axis=0).reshape(-1, self.order).mean(axis=1)

    def filtered(self, polynomial: np.ndarray, matrix: np.ndarray | None = None) -> np.ndarray:
        """``[Φ y]`` after the filter ``Σ polynomial[j] q⁻ʲ``."""
        return np.sum([weight * self.shifted(j, matrix) for j, weight in enumerate(polynomial)], axis=0)


class Regression:
    """The rows that relate one output to the inputs. A row is an index into the records laid end to end.

    Each input is moved by its delay, and NaN stands for whatever is not on record, so one rule keeps out the
    rows that touch a missing sample, an unknown past or a join.
    """

    def __init__(
        self,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
        delays: Sequence[int],
        *,
        rest: int,
        offset: bool,
    ) -> None:
        """``rest`` is the number of samples before each record in which the inputs are known to be zero."""
        self.inputs, self.offset = len(delays), offset
        self._ends = np.cumsum([1 + rest + len(y) for y in outputs])
        self._signals = np.full((self.inputs + 1, self._ends[-1]), np.nan)
        self._absent = np.ones(self._signals.shape, bool)
        self._centres = np.zeros((len(outputs), self.inputs + 1))
        for u, y, end, centres in zip(inputs, outputs, self._ends, self._centres, strict=True):
            place = slice(end - rest - len(y), end)
            for channel, (signal, delay) in enumerate(zip([*u.T, y], [*delays, 0], strict=True)):
                laid, absent = self._signals[channel, place], self._absent[channel, place]
                first, last = np.clip([rest + delay, rest + delay + len(y)], 0, len(laid))
                laid[first:last] = signal[first - rest - delay :][: last - first]
                absent[first:last] = False
                if rest and channel < self.inputs:
                    laid[:first], absent[:first] = 0.0, False
                if offset and (known := ~np.isnan(laid)).any():
                    centres[channel] = laid.mean(where=known)
                    laid -= centres[channel]

    def _widths(self, order: int, depth: int) -> list[int]:
        return [order + depth] * self.inputs + [1 + depth]

    def _clear_of(self, holes: np.ndarray, order: int, depth: int) -> np.ndarray:
        clear = np.ones(holes.shape[1], bool)
        for channel, width in zip(holes, self._widths(order, depth), strict=True):
            seen = np.cumsum(channel, dtype=np.int32)
            clear[:width] = False
            clear[width:] &= seen[width:] == seen[:-width]
        return clear

    def rows(self, order: int, depth: int = 0) -> np.ndarray:
        """The rows for which every sample is known."""
        return np.flatnonzero(self._clear_of(np.isnan(self._signals), order, depth))

    def complete_rows(self, order: int, depth: int = 0) -> int:
        """How many rows there would be if no sample were missing."""
        return int(self._clear_of(self._absent, order, depth).sum())

    def degrees(self, rows: np.ndarray) -> int:
        """The number of rows, less one for each offset."""
        return len(rows) - self.offset * sum(len(part) > 0 for part in self._by_record(rows))

    def _by_record(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.split(rows, np.searchsorted(rows, self._ends[:-1]))

    def blocks(self, rows: np.ndarray, order: int, depth: int) -> Iterator[np.ndarray]:
        """The rows in full, a few at a time: a constant for the offset, then the columns of ``Lagged``."""
        widths = self._widths(order, depth)
        step = max(_BLOCK_ENTRIES // sum(widths), sum(widths))
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            lags = [
                sliding_window_view(signal, width)[some - width + 1, ::-1]
                for signal, width in zip(self._signals, widths, strict=True)
            ]
            yield np.hstack([np.full((len(some), 1), float(self.offset)), *lags])

    def compress(self, rows: np.ndarray, order: int, depth: int) -> Lagged:
        """Reduce the rows to a triangle, in memory that does not depend on their number."""
        widths, parts = self._widths(order, depth), self._by_record(rows)
        gram, sizes = np.zeros((sum(widths),) * 2), np.zeros(sum(widths))
        means, centres = np.full((len(parts), len(gram)), np.nan), np.repeat(self._centres, widths, axis=1)
        for index, part in enumerate(parts):
            if len(part):
                products = np.zeros((len(gram) + 1,) * 2)
                for block in self.blocks(part, order, depth):
                    products += block.T @ block
                means[index] = products[0, 1:] / len(part)
                gram += products[1:, 1:] - np.outer(means[index], products[0, 1:])
                sizes += products.diagonal()[1:]
        triangle = _cholesky_if_accurate(gram, np.sqrt(sizes))
        if triangle is None:
            triangle = self._qr(parts, means, order, depth)
            sizes += np.array([len(part) for part in parts]) @ centres**2
            triangle[:, np.linalg.norm(triangle, axis=0) < _ROUNDING * np.sqrt(sizes)] = 0.0
        return Lagged(triangle, order, depth, self.degrees(rows), means + centres)

    def _qr(self, parts: list[np.ndarray], means: np.ndarray, order: int, depth: int) -> np.ndarray:
        from scipy.linalg.lapack import dtpqrt

        triangle = np.zeros((means.shape[1],) * 2)
        for part, mean in zip(parts, means, strict=True):
            for block in self.blocks(part, order, depth):
                triangle = dtpqrt(0, min(16, len(mean)), triangle, block[:, 1:] - mean)[0]
        return triangle


def _cholesky_if_accurate(gram: np.ndarray, lengths: np.ndarray) -> np.ndarray | None:
    if not (lengths.all() and np.isfinite(gram).all()):
        return None
    scaled = gram / lengths / lengths[:, None]
    strengths = np.linalg.eigvalsh(scaled)
    if strengths[0] * _GRAM_CONDITION**2 < max(strengths[-1], 1.0):
        return None
    return np.linalg.cholesky(scaled).T * lengths


def unit_columns(matrix: np.ndarray) -> np.ndarray:
    """The matrix with each non-zero column at unit length, which takes the signals' units out of it."""
    return matrix / column_lengths(matrix)


def column_lengths(matrix: np.ndarray) -> np.ndarray:
    """With 1 for a column of zeros, so that they can divide."""
    lengths = np.linalg.norm(matrix, axis=0)
    return np.where(lengths > 0, lengths, 1.0)


def tail_energies(matrix: np.ndarray) -> np.ndarray:
    """The energy that least squares leaves of the last column, with the first 0, 1, 2, ... of the others."""
    return np.cumsum(np.linalg.qr(matrix, mode="r")[::-1, -1] ** 2)[::-1]


def thinned(rows: np.ndarray) -> np.ndarray:
    """At most ``SAMPLED_ROWS`` of the rows. An even stride could fall in step with a periodic input."""
    if len(rows) <= SAMPLED_ROWS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, SAMPLED_ROWS, replace=False, shuffle=False))
