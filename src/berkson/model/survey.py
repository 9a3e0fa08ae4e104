"""The survey design of a table: its strata, its sampling units and their sampling fractions."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from berkson.data.matrices import Floats, Indices, Mask
from berkson.encoding.design import make_row_filter
from berkson.encoding.encoder import Encoder
from berkson.encoding.roles import Roles
from berkson.encoding.row_filter import RowFilter
from berkson.errors import format_option
from berkson.inference.covariance import SurveyDesign
from berkson.io.table import Table
from berkson.io.values import Value
from berkson.model.scoring import encode_identifiers, select_table_rows, split_by_chunk
from berkson.report.text import format_list


def build_survey_design(tables: list[Table], encoder: Encoder, roles: Roles) -> tuple[Indices, SurveyDesign]:
    """Return the sampling unit of each usable row, and the design.

    Rows that the fit drops still count as sampled, as in R's svyglm: the usable rows are a subpopulation. A cluster
    belongs to its stratum, so the same identifier can be used in several.
    """
    row_filter = make_row_filter(encoder, roles.required_columns)
    for table, name in product(tables, roles.survey_columns):
        is_missing = table.get_missing_mask(name)
        if is_missing is not None and (is_missing := is_missing & row_filter.select_rows(table)[0]).any():
            raise table.make_error(
                int(is_missing.argmax()), name, "the survey design needs this value, which is missing"
            )
    sampled = [select_table_rows(table, _find_sampled_rows(table, roles)) for table in tables]
    is_usable = np.concatenate([row_filter.select_rows(table)[0] for table in sampled])
    units, unit_strata, fractions, names = _read_design(sampled, roles)
    if single_unit_strata := [
        names[index] for index in np.flatnonzero((np.bincount(unit_strata) == 1) & (fractions < 1))
    ]:
        unit = "cluster" if roles.cluster else "row"
        raise ValueError(
            f"a variance needs two or more {unit}s in each stratum of {format_option('survey_strata')}, and these have "
            f"only one: {format_list(single_unit_strata)}. Merge each with a similar stratum"
        )
    return units[is_usable], SurveyDesign(unit_strata, fractions)


def derive_sampling_weights(tables: list[Table], roles: Roles) -> list[Table]:
    """Add a weight column of inverse sampling fractions, as R's svydesign does, and name it in `roles`.

    Equal weights would change nothing, so then `tables` is returned as it is.
    """
    masks = [_find_sampled_rows(table, roles) for table in tables]
    if not any(mask.any() for mask in masks):
        return tables
    units, unit_strata, fractions, _ = _read_design(list(map(select_table_rows, tables, masks)), roles)
    if np.ptp(fractions) <= 1e-9 * fractions.max():
        return tables
    if not fractions.all():
        raise ValueError(f"{format_option('population_size')} has a sampling fraction of 0, which gives no weight")
    is_sampled = np.concatenate(masks)
    weights = np.ones(len(is_sampled))  # the other rows are dropped or rejected later
    weights[is_sampled] = 1 / fractions[unit_strata[units]]
    roles.weights, roles.weight_type = (name := f"1 / sampling fraction of {roles.population_size}"), "sampling"
    roles.notes.append(f"Weighted each row by the inverse of its sampling fraction, from {roles.population_size}.")
    parts = split_by_chunk(weights, tables)
    return [replace(table, columns={**table.columns, name: part}) for table, part in zip(tables, parts, strict=True)]


def _find_sampled_rows(table: Table, roles: Roles) -> Mask:
    return RowFilter([*roles.survey_columns, *filter(None, [roles.cluster])], None).find_complete_rows(table)


def _read_design(sampled: list[Table], roles: Roles) -> tuple[Indices, Indices, Floats, list[Value]]:
    """Return each row's unit, each unit's stratum, and each stratum's sampling fraction and name."""
    strata, names = np.zeros(sum(map(len, sampled)), np.intp), list[Value](["all rows"])
    if roles.survey_strata:
        strata, names = encode_identifiers(sampled, roles.survey_strata)
    units: Any = np.arange(len(strata))
    unit_strata = strata
    if roles.cluster:
        clusters, cluster_names = encode_identifiers(sampled, roles.cluster)
        units, unit_strata = clusters, np.empty(len(cluster_names), np.intp)
        unit_strata[clusters] = strata
        if (unit_strata[clusters] != strata).any():  # an identifier occurs in several strata
            pairs, units = np.unique(strata * len(cluster_names) + clusters, return_inverse=True)
            unit_strata = pairs // len(cluster_names)
    fractions = np.zeros(len(names))
    if roles.population_size:
        sizes = np.concatenate([table.get_numbers(roles.population_size) for table in sampled])
        fractions = _compute_sampling_fractions(sizes, strata, np.bincount(unit_strata), names)
    return units, unit_strata, fractions, names


def _compute_sampling_fractions(sizes: Floats, strata: Indices, sample_sizes: Indices, names: list[Value]) -> Floats:
    """Return each stratum's sampling fraction. As in R, sizes that are all at most 1 are the fractions themselves."""
    stratum_sizes = np.empty(len(names))
    stratum_sizes[strata] = sizes
    option = format_option("population_size")
    if varying := [names[index] for index in np.unique(strata[sizes != stratum_sizes[strata]])]:
        raise ValueError(f"{option} must be constant within a stratum, and it varies in {format_list(varying)}")
    if 0 <= sizes.min() <= sizes.max() <= 1:
        return stratum_sizes
    if too_small := [names[index] for index in np.flatnonzero(stratum_sizes < sample_sizes)]:
        raise ValueError(f"{option} is less than the number of sampled units in {format_list(too_small)}")
    return sample_sizes / stratum_sizes
