"""The arithmetic of each gradient descent step, as text."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from berkson.report.text import escape_control_characters, format_table

Floats = NDArray[np.float64]

MAX_ROWS_SHOWN = 10  # For each batch step: enough to see the pattern, and a step still fits a screen.


@dataclass(frozen=True)
class Trace:
    """Replays gradient descent from zero. The kernels do not record their steps; tests check that the two agree."""

    terms: Sequence[str]
    classes: Sequence[Any]
    design: Floats  # a column of ones, then the features as the solver scaled them
    labels: NDArray[Any]
    weights: Floats
    offset: Floats  # (rows, raw outputs)
    alpha: float

    def format_scaling(self, means: Floats, scales: Floats) -> Iterator[str]:
        yield "Steps use x = (value - mean) / scale. The last table is in the file's units."
        rows = zip(
            map(escape_control_characters, self.terms), _format_numbers(means), _format_numbers(scales), strict=True
        )
        yield format_table([("", "mean", "scale"), *rows]) + "\n"

    def format_batch_steps(self, rates: Iterable[float], costs: Floats) -> Iterator[str]:
        """Yield the lines of each batch step."""
        yield "error = prediction - y"
        yield f"gradient = {'weighted ' * bool(np.ptp(self.weights))}mean of error * x{self._format_penalty()}"
        yield "new coefficient = old - rate * gradient"
        theta = self._make_initial_theta()
        total_weight = self.weights.sum()
        for step, rate in enumerate(rates):
            outcomes, predictions = self._predict_rows(theta, slice(None))
            errors = predictions - outcomes
            gradient = (errors.T * self.weights) @ self.design / total_weight + self._compute_penalty_gradient(theta)
            new = theta - rate * gradient
            yield f"\nStep {step + 1}: rate {rate:g}, cost {costs[step]:.9f} -> {costs[step + 1]:.9f}"
            rows = [
                [str(row + 1), *self._format_row_cells(outcomes[row], predictions[row], errors[row])]
                for row in range(min(len(errors), MAX_ROWS_SHOWN))
            ]
            yield format_table([["row", *self._get_row_headings()], *rows], ">")
            if len(errors) > MAX_ROWS_SHOWN:
                yield f"... and {len(errors) - MAX_ROWS_SHOWN:,} more rows"
            changes = zip(self._get_coefficient_names(), theta.ravel(), gradient.ravel(), new.ravel(), strict=True)
            yield format_table(
                [["", "old", "gradient", "new"], *([name, *_format_numbers(rest)] for name, *rest in changes)]
            )
            theta = new

    def format_sgd_epochs(
        self, rates: Iterable[float], costs: Floats, orders: Iterable[Iterable[int]], is_brier: bool
    ) -> Iterator[str]:
        """Yield a line for each row of each epoch, with the updated coefficients."""
        has_positive_weight = self.weights > 0
        relative_weights = self.weights / self.weights[has_positive_weight].mean()
        yield "error = " + ("(prediction - y) * prediction * (1 - prediction)" if is_brier else "prediction - y")
        weight = " * weight / mean weight" if np.ptp(relative_weights[has_positive_weight]) else ""
        yield f"new coefficient = old - rate{weight} * (error * x{self._format_penalty()})"
        theta = self._make_initial_theta()
        headings = ["row", *self._get_row_headings(), *self._get_coefficient_names()]
        widths = [
            max(len(str(len(relative_weights))), 3),
            *(max(len(name), 1 if name == "y" else 12) for name in headings[1:]),
        ]

        def format_line(cells: Iterable[str]) -> str:
            return "  ".join(map(str.rjust, cells, widths))

        for epoch, (rate, order) in enumerate(zip(rates, orders, strict=False)):
            if not rate:
                yield f"\nEpoch {epoch + 1}: undone, since it did not lower the objective; the rate is halved"
                continue
            yield f"\nEpoch {epoch + 1}: rate {rate:g}, cost {costs[epoch]:.9f} -> {costs[epoch + 1]:.9f}"
            yield format_line(headings)
            for row in filter(has_positive_weight.__getitem__, order):
                outcome, prediction = self._predict_rows(theta, row)
                error = prediction - outcome
                if is_brier:
                    error = prediction * (error - prediction @ error)
                theta = theta - rate * relative_weights[row] * (
                    np.outer(error, self.design[row]) + self._compute_penalty_gradient(theta)
                )
                yield format_line(
                    [str(row + 1), *self._format_row_cells(outcome, prediction, error), *_format_numbers(theta.ravel())]
                )

    def _make_initial_theta(self) -> Floats:
        return np.zeros((self.offset.shape[1], self.design.shape[1]))

    def _predict_rows(self, theta: Floats, rows: int | slice) -> tuple[Floats, Floats]:
        """Return the 0/1 outcomes and the probabilities. The last axis indexes the raw outputs."""
        raw_predictions = self.design[rows] @ theta.T + self.offset[rows]
        outcomes = 1.0 * (np.asarray(self.labels[rows])[..., None] == np.arange(len(self.classes))[-len(theta) :])
        base_class_term = 0.0 if len(theta) == 1 else -np.inf
        return outcomes, np.exp(
            raw_predictions
            - np.logaddexp(np.logaddexp.reduce(raw_predictions, axis=-1, keepdims=True), base_class_term)
        )

    def _compute_penalty_gradient(self, theta: Floats) -> Floats:
        gradient: Floats = self.alpha / self.weights.sum() * theta
        gradient[:, 0] = 0
        return gradient

    def _format_penalty(self) -> str:
        return f" + {self.alpha / self.weights.sum():g} * old (not the intercept)" if self.alpha else ""

    def _prefix_with_classes(self, names: Iterable[str]) -> list[str]:
        prefixes = [f"{label}: " for label in self.classes] if len(self.classes) > 2 else [""]
        return [escape_control_characters(prefix + name) for prefix in prefixes for name in names]

    def _get_coefficient_names(self) -> list[str]:
        return self._prefix_with_classes(["intercept", *self.terms])

    def _get_row_headings(self) -> list[str]:
        return self._prefix_with_classes(["y", "prediction", "error"])

    @staticmethod
    def _format_row_cells(outcome: Floats, prediction: Floats, error: Floats) -> list[str]:
        parts = zip(outcome, prediction, error, strict=True)
        return [cell for y, *rest in parts for cell in (f"{y:.0f}", *_format_numbers(rest))]


def _format_numbers(values: Iterable[float]) -> list[str]:
    return [f"{value:z.9f}" for value in values]
