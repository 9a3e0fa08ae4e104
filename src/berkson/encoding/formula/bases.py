"""Spline bases as piecewise polynomials. They are the bases of R's `splines::bs` and `splines::ns`."""

from collections.abc import Sequence

import numpy as np

from berkson.data.matrices import Floats
from berkson.encoding.expressions import Expression, Piecewise


def build_b_splines(x: Expression, knots: Sequence[float], degree: int) -> tuple[Piecewise, ...]:
    """`knots` is sorted, and includes the two boundary knots. Beyond them, the outer polynomials continue."""
    return _convert_to_nodes(x, knots, _compute_b_splines(knots, degree)[1:])


def build_natural_splines(x: Expression, knots: Sequence[float]) -> tuple[Piecewise, ...]:
    """Return the combinations of cubic B-splines that are linear beyond the boundary knots."""
    basis = _compute_b_splines(knots, 3)[1:]
    # The outer pieces are expanded at the boundary knots, so these are the second derivatives there, halved.
    constraints = basis[:, [0, -1], 2]
    null_space = np.linalg.qr(constraints, "complete").Q[:, 2:]
    basis = np.tensordot(null_space.T, basis, 1)
    basis[:, [0, -1], 2:] = 0
    return _convert_to_nodes(x, knots, basis)


def _compute_b_splines(knots: Sequence[float], degree: int) -> Floats:
    """Return the coefficients by spline, piece and power: the Cox-de Boor recurrence, applied to polynomials."""
    padded, breaks = np.array([knots[0]] * degree + [*knots] + [knots[-1]] * degree), np.unique(knots)
    origins = np.concatenate([breaks[:1], breaks])
    spans = np.searchsorted(padded, np.minimum(origins, breaks[-2]), "right") - 1
    basis = np.zeros((len(padded) - 1, len(origins), degree + 1))
    basis[spans, np.arange(len(origins)), 0] = 1
    for order in range(1, degree + 1):
        starts, widths = padded[:-order], padded[order:] - padded[:-order]
        scaled = basis / np.where(widths > 0, widths, np.inf)[:, None, None]
        rising = scaled * (origins - starts[:, None])[:, :, None]
        falling = scaled * (padded[order:, None] - origins)[:, :, None]
        rising[:, :, 1:] += scaled[:, :, :-1]
        falling[:, :, 1:] -= scaled[:, :, :-1]
        basis = rising[:-1] + falling[1:]
    return basis


def _convert_to_nodes(x: Expression, knots: Sequence[float], basis: Floats) -> tuple[Piecewise, ...]:
    def trim_zeros(piece: list[float]) -> tuple[float, ...]:
        while len(piece) > 1 and piece[-1] == 0:
            piece.pop()
        return tuple(piece)

    if not np.isfinite(basis).all():
        raise ValueError("its knots are too close together")
    breaks = tuple(sorted(set(knots)))
    return tuple(Piecewise(x, breaks, tuple(map(trim_zeros, pieces))) for pieces in basis.tolist())
