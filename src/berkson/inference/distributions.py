"""Tail probabilities and critical values of the normal, t, chi-squared and F distributions.

They are accurate far into the tails. The default table needs them all, so they use only the standard library.
`degrees` of None means the normal limit.
"""

import math
from dataclasses import dataclass
from itertools import accumulate
from operator import mul

import numpy as np
from numpy.typing import NDArray

Z_95 = 1.959963984540054  # the 0.975 quantile of the standard normal distribution

_MAX_ITERATIONS = 10_000  # The continued fraction needs about the square root of the smaller degrees of freedom.
_TINY = 1e-300  # replaces a zero denominator in Lentz's method


@dataclass(frozen=True)
class ChiSquaredTest:
    """A test whose `statistic` has a chi-squared null distribution with `degrees` degrees of freedom."""

    name: str
    statistic: float
    degrees: int

    @property
    def p_value(self) -> float:
        return compute_chi_squared_p_value(self.statistic, self.degrees)


@dataclass(frozen=True)
class FTest:
    """A test whose `statistic` has an F null distribution with `degrees` and `denominator_degrees`."""

    name: str
    statistic: float
    degrees: int
    denominator_degrees: int

    @property
    def p_value(self) -> float:
        return compute_f_p_value(self.statistic, self.degrees, self.denominator_degrees)


HypothesisTest = ChiSquaredTest | FTest


def compute_p_values(statistics: NDArray[np.float64], degrees: int | None = None) -> NDArray[np.float64]:
    """Return the two-sided p-value of each z or t statistic."""
    values = statistics.ravel().tolist()
    if degrees is None:
        return np.array([math.erfc(abs(value) / math.sqrt(2)) for value in values]).reshape(statistics.shape)
    return np.array([compute_f_p_value(value * value, 1, degrees) for value in values]).reshape(statistics.shape)


def compute_critical_value(confidence_level: float, degrees: int | None = None) -> float:
    """Return the half-width of a two-sided confidence interval, in standard errors."""
    tail, value = 1 - confidence_level, Z_95
    if confidence_level != 0.95:
        from statistics import NormalDist  # slow to import

        value = -NormalDist().inv_cdf(tail / 2)
    if degrees is None or not value:
        return value
    # The tail is convex and the normal quantile is too small, so Newton's method increases monotonically to the root.
    log_constant = math.log(2) - math.log(degrees) / 2 - _compute_log_beta(degrees / 2, 0.5)
    for _ in range(_MAX_ITERATIONS):
        density = math.exp(log_constant - (degrees + 1) / 2 * math.log1p(value * value / degrees))
        step = (compute_f_p_value(value * value, 1, degrees) - tail) / density
        value += step
        if step < 1e-9 * value:
            break
    return value


def compute_chi_squared_p_value(statistic: float, degrees: int) -> float:
    """Return the upper tail, a finite sum for integer `degrees` (Abramowitz and Stegun 26.4.4 and 26.4.5)."""
    if statistic <= 0:
        return 1.0
    half, count, shift = statistic / 2, degrees // 2, degrees % 2 / 2
    tail = math.erfc(math.sqrt(half)) if shift else 0.0
    if not count or half == math.inf:
        return tail
    # The terms are Poisson probabilities, which are negligible over 10 standard deviations from the largest.
    peak, width = int(min(half, count - 1)), 50 + int(10 * math.sqrt(min(half, degrees)))
    ratios_below = ((index + shift) / half for index in range(peak, max(peak - width, 0), -1))
    ratios_above = (half / (index + shift) for index in range(peak + 1, min(peak + width, count)))
    relative_sum = 1 + sum(accumulate(ratios_below, mul)) + sum(accumulate(ratios_above, mul))
    peak_term = math.exp((peak + shift) * math.log(half) - half - math.lgamma(peak + shift + 1))
    return min(1.0, tail + peak_term * relative_sum)


def compute_f_p_value(statistic: float, degrees: int, denominator_degrees: int) -> float:
    """Return the upper tail: the incomplete beta function I_x(a, b) at x = 1 / (1 + ratio) (A. and S. 26.6.2)."""
    a, b, ratio = denominator_degrees / 2, degrees / 2, statistic * degrees / denominator_degrees
    if not 0 < ratio < math.inf:
        return math.nan if math.isnan(ratio) else float(ratio <= 0)
    x = 1 / (1 + ratio)
    prefactor = math.exp(-a * math.log1p(ratio) - b * math.log1p(1 / ratio) - _compute_log_beta(a, b))
    if x < (a + 1) / (a + b + 2):
        return prefactor / a / _evaluate_beta_fraction(a, b, x)
    return 1 - prefactor / b / _evaluate_beta_fraction(b, a, ratio * x)


def _compute_log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _evaluate_beta_fraction(a: float, b: float, x: float) -> float:
    """Evaluate 1 + d_1 / (1 + d_2 / ...), with the coefficients of A. and S. 26.5.8, by Lentz's method."""
    value, numerator_ratio, denominator_ratio = 1.0, 1.0, 0.0
    for index in range(1, _MAX_ITERATIONS):
        m = index // 2
        d = x * (-(a + m) * (a + b + m) if index % 2 else m * (b - m)) / ((a + index - 1) * (a + index))
        denominator_ratio = 1 / (1 + d * denominator_ratio or _TINY)
        numerator_ratio = 1 + d / numerator_ratio or _TINY
        value *= numerator_ratio * denominator_ratio
        if index % 2 and abs(numerator_ratio * denominator_ratio - 1) < 1e-15:
            break
    return value
