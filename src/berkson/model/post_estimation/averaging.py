"""Sums over rows of the probabilities or their derivatives, with a variable set to a value, and their gradients.

A sum is an array of shape (reported classes, 1 + parameters): the value, then its gradient by the coefficients of the
uncentered columns. Only the terms that contain the variable are evaluated again, and many indicator columns are
held as level codes, so the time is linear in the number of levels.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from berkson.data.matrices import Floats, Integers
from berkson.encoding.algebra import differentiate_expression
from berkson.encoding.design import evaluate_groups
from berkson.encoding.encoder import Encoder
from berkson.encoding.expressions import Evaluator, Input, NumericInput
from berkson.encoding.scorer import Scorer
from berkson.inference.links import InverseLink, evaluate_inverse_link

_MAX_EXPANDED_WIDTH = 4  # up to this many indicators, dense products are faster than `bincount`


class TermSubset:
    """The terms at `indices`, as an encoder of their own, with their columns and coefficients."""

    def __init__(self, scorer: Scorer, indices: list[int]) -> None:
        self._scorer, self._indices = scorer, indices
        spans = (scorer.encoder.spans[index] for index in indices)
        self.columns: Integers = np.array(
            [column for span in spans for column in range(span.start, span.stop)], np.intp
        )

    @cached_property
    def encoder(self) -> Encoder:
        encoder = self._scorer.encoder
        return replace(encoder, features=[encoder.features[index] for index in self._indices])

    @cached_property
    def coef(self) -> Floats:
        return self._scorer.coef[:, self.columns]


class _GroupedColumns:
    """A design matrix and its offset, or their derivatives `by` an input."""

    def __init__(self, encoder: Encoder, values: Mapping[Input, Any], row_count: int, by: NumericInput | None = None):
        self._width, self._coded_groups = len(encoder.column_names), []
        self._dense_columns, factors, evaluator = list[int](), list[Any](), Evaluator(values)
        for start, width, factor, code in evaluate_groups(encoder, evaluator, by):
            is_array = getattr(code, "ndim", 0) > 0
            if is_array and width > _MAX_EXPANDED_WIDTH:
                self._coded_groups.append((slice(start, start + width), factor, code))
            elif is_array:
                self._dense_columns += range(start, start + width)
                factors += (
                    code == level if factor is None else (code == level) * factor for level in range(1, width + 1)
                )
            elif code is None or code > 0 or np.isnan(0 if factor is None else factor).any():
                self._dense_columns.append(start if code is None else start + max(int(code), 1) - 1)
                factors.append(1 if factor is None else factor)
        self._dense = np.empty((len(factors), row_count))
        for row, factor in zip(self._dense, factors, strict=True):
            row[:] = factor
        if (offset := encoder.total_offset) is not None and by is not None:
            offset = differentiate_expression(offset, by)
        self._offset = None if offset is None else evaluator.evaluate_expression(offset)

    def multiply_vectors(self, coef: Floats) -> Floats:
        """Return X @ coef.T + offset."""
        total: Floats = coef[:, self._dense_columns].dot(self._dense)
        if self._offset is not None:
            total += self._offset
        for columns, factor, code in self._coded_groups:
            summand = np.column_stack([np.zeros(len(coef)), coef[:, columns]]).take(code, axis=1)
            total += summand if factor is None else summand * factor
        return total.T

    def multiply_transpose(self, values: Floats) -> Floats:
        """Return values.T @ X."""
        count = values.shape[1]
        product = np.zeros((self._width, count))
        product[self._dense_columns] = self._dense.dot(values)
        for columns, factor, code in self._coded_groups:
            indices, level_count = code.astype(np.intp), 1 + columns.stop - columns.start
            for index, summands in enumerate(values.T if factor is None else values.T * factor):
                product[columns, index] = np.bincount(indices, summands, level_count)[1:]
        return product.T


class BatchAverager:
    """Computes the sums for one batch of rows. Without `has_gradient`, a sum holds only the values."""

    def __init__(self, scorer: Scorer, values: Mapping[Input, Any], weights: Floats, has_gradient: bool) -> None:
        self._scorer, self._loss, self._values, self._weights = scorer, scorer.loss, values, weights
        self._has_gradient, self._design = has_gradient, _GroupedColumns(scorer.encoder, values, len(weights))
        self._raw_predictions = self._design.multiply_vectors(scorer.coef) + scorer.intercept
        self._remainder: tuple[TermSubset, Floats] | None = None

    def sum_probabilities(self, terms: TermSubset, changes: Mapping[Input, Any]) -> Floats:
        """Sum the probabilities with the inputs in `changes`, which occur only in `terms`, set to those values."""
        if self._remainder is None or self._remainder[0] is not terms:
            contribution = _GroupedColumns(terms.encoder, self._values, len(self._weights)).multiply_vectors(terms.coef)
            self._remainder = terms, self._raw_predictions - contribution
        changed = _GroupedColumns(terms.encoder, {**self._values, **changes}, len(self._weights))
        link = self._evaluate_link(self._remainder[1] + changed.multiply_vectors(terms.coef))
        totals = self._weights.dot(link.probabilities)
        if not self._has_gradient:
            return totals[:, None]  # type: ignore[no-any-return]
        jacobian = self._weight_rows(link.jacobian)
        gradient = self._design.multiply_transpose(jacobian)
        gradient[:, terms.columns] = changed.multiply_transpose(jacobian)
        return _pack_sums(totals, jacobian, gradient)

    def sum_derivatives(self, terms: TermSubset, variable: NumericInput) -> Floats:
        """Sum the derivatives of the probabilities by `variable`, which occurs only in `terms`."""
        derivatives = _GroupedColumns(terms.encoder, self._values, len(self._weights), variable)
        sums = self._sum_directional_derivatives(derivatives.multiply_vectors(terms.coef))
        if self._has_gradient:
            gradient = derivatives.multiply_transpose(self._weighted_jacobian)
            self._get_gradients(sums)[..., 1 + terms.columns] += gradient.reshape(*self._jacobian_shape, -1)
        return sums

    def sum_column_derivatives(self, columns: list[int]) -> Floats:
        """Return `sum_derivatives` for each variable that is one of the design `columns`, and occurs in no other."""
        slopes = self._scorer.coef[:, columns].T
        # The sums are linear in the slopes, so a basis can replace a larger number of columns.
        uses_basis = slopes.shape[1] < len(columns)
        directions = np.eye(slopes.shape[1]) if uses_basis else slopes
        sums = np.array([self._sum_directional_derivatives(direction[None]) for direction in directions])
        if uses_basis:
            sums = slopes.dot(sums.reshape(len(sums), -1)).reshape(-1, *sums.shape[1:])
        if self._has_gradient:
            jacobian = self._weighted_jacobian.sum(axis=0).reshape(self._jacobian_shape)
            self._get_gradients(sums)[np.arange(len(columns)), :, :, np.add(1, columns)] += jacobian
        return sums

    def sum_actual_probabilities(self) -> Floats:
        """Sum the probabilities with every input unchanged."""
        totals = self._weights.dot(self._actual_link.probabilities)
        if not self._has_gradient:
            return totals[:, None]  # type: ignore[no-any-return]
        return _pack_sums(totals, self._weighted_jacobian, self._design.multiply_transpose(self._weighted_jacobian))

    def _sum_directional_derivatives(self, direction: Floats) -> Floats:
        """Sum the derivatives along `direction`, a change of the raw predictions that the gradient takes as fixed."""
        totals = self._weights.dot(self._actual_link.differentiate_probabilities(direction))
        if not self._has_gradient:
            return totals[:, None]  # type: ignore[no-any-return]
        second_derivatives = self._weight_rows(self._actual_link.differentiate_jacobian(direction))
        return _pack_sums(totals, second_derivatives, self._design.multiply_transpose(second_derivatives))

    def _get_gradients(self, sums: Floats) -> Floats:
        """Return a view whose last three axes are the classes, the raw outputs and a row of theta."""
        return sums[..., 1:].reshape(*sums.shape[:-2], *self._jacobian_shape, -1)

    @property
    def _jacobian_shape(self) -> tuple[int, ...]:
        return self._actual_link.jacobian.shape[1:]

    @cached_property
    def _weighted_jacobian(self) -> Floats:
        return self._weight_rows(self._actual_link.jacobian)

    @cached_property
    def _actual_link(self) -> InverseLink:
        return self._evaluate_link(self._raw_predictions)

    def _evaluate_link(self, raw_predictions: Floats) -> InverseLink:
        is_finite = bool(np.isfinite(raw_predictions).all())
        link = evaluate_inverse_link(self._loss, raw_predictions if is_finite else np.zeros_like(raw_predictions))
        if not is_finite:  # a changed value is outside the domain of a term
            link.class_probabilities[:] = np.nan
        return link

    def _weight_rows(self, jacobian: Floats) -> Floats:
        return jacobian.reshape(len(jacobian), -1) * self._weights[:, None]


def _pack_sums(totals: Floats, intercept_derivatives: Floats, slope_gradient: Floats) -> Floats:
    gradient = np.concatenate([intercept_derivatives.sum(axis=0)[:, None], slope_gradient], axis=1)
    sums = np.empty((len(totals), 1 + gradient.size // len(totals)))  # in C order, for `_get_gradients`
    sums[:, 0], sums[:, 1:] = totals, gradient.reshape(len(totals), -1)
    return sums
