"""The steps of a fit: read the input, fit the encoder, build the dataset, estimate, and summarize."""

import math
import os
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from berkson.data.dataset import Dataset
from berkson.data.matrices import Integers
from berkson.data.partition import Partition
from berkson.data.soft_labels import expand_soft_labels
from berkson.encoding.encoder import Encoder
from berkson.encoding.fitting import fit_encoder
from berkson.encoding.roles import Roles
from berkson.encoding.scorer import Scorer
from berkson.encoding.terms import CategoricalFeature, ProductTerm
from berkson.errors import format_option
from berkson.inference.covariance import CovarianceOptions
from berkson.inference.metrics import evaluate_dataset
from berkson.inference.summarizing import build_summary
from berkson.inference.summary import Summary
from berkson.inference.tables import MarginalEffects, convert_to_json_values
from berkson.io.progress import show_progress
from berkson.io.sources import list_sources
from berkson.io.table import Table
from berkson.model.bounds import parse_bounds
from berkson.model.evaluation import Evaluation, evaluate_chunks, validate_predictions
from berkson.model.families import describe_target, drop_constant_terms, select_family, suggest_family
from berkson.model.holdout import describe_holdout, split_holdout
from berkson.model.loader import Chunks, DataLoader
from berkson.model.methods import Estimate, estimate_coefficients
from berkson.model.model import Model
from berkson.model.options import FitOptions
from berkson.model.post_estimation.moments import compute_variable_moments, get_column_moments
from berkson.model.post_estimation.rows import generate_usable_tables
from berkson.report.text import format_list
from berkson.solvers.result import FitResult


@dataclass
class Training:
    """A model with its training data, for reports and cross-checks. The model itself keeps no rows."""

    model: Model
    dataset: Dataset  # with `in_memory_for`, its labels are classes even if those of the fit were soft
    estimate: Estimate
    holdout: Evaluation | None
    roles: Roles
    clusters: Integers | None  # of the partition's rows
    # These two are empty without `in_memory_for`.
    chunks: list[Table]  # the raw rows that were not held out, including those that were dropped
    source_names: list[str]  # of files, without their directories

    @property
    def partition(self) -> Partition:
        """The training rows of a fit that was kept in memory."""
        assert self.dataset.partition is not None
        return self.dataset.partition


def train_model(source: Any, options: FitOptions, in_memory_for: str | None = None) -> Training:
    """Fit a model. `in_memory_for` names the option or command, if any, that will use `Training.partition`."""
    with DataLoader(options, in_memory_for) as loader:
        chunks, roles = loader.read_chunks(source), loader.roles
        if roles.population_size and not roles.weights:
            from berkson.model.survey import derive_sampling_weights

            assert isinstance(chunks, list)  # the loader keeps the rows in memory for this option
            chunks = derive_sampling_weights(chunks, roles)
        holdout_chunks: list[Table] = []
        with show_progress("Fitting") if options.progress else nullcontext():
            if options.holdout:
                assert isinstance(chunks, list)  # the loader keeps the rows in memory for this option
                chunks, holdout_chunks = split_holdout(
                    chunks, roles, options.holdout, options.seed, roles.cluster or roles.strata
                )
            encoder_fit = fit_encoder(chunks, roles, options.missing, options.positive)
            encoder = select_family(
                roles.define_terms(encoder_fit.encoder, chunks), options, encoder_fit.is_target_ordered
            )
            _check_target_options(encoder, options)
            moments = compute_variable_moments(chunks, encoder, roles)
            dataset, clusters = loader.build_dataset(encoder, chunks)
            covariance_options = _select_covariance(chunks, encoder, roles, clusters, options)
            needs_raw_rows = options.marginal_effects and _has_derived_columns(encoder)
            rows = generate_usable_tables(chunks, encoder, roles) if needs_raw_rows else None
            kept_chunks = chunks if in_memory_for and isinstance(chunks, list) else []
            del chunks  # the dataset is a copy, so this frees memory for the solver
            with dataset:
                estimate = drop_constant_terms(
                    dataset, encoder, estimate_coefficients(dataset, encoder, options, clusters)
                )
                summary = _summarize_fit(dataset, estimate, encoder, covariance_options, options)
                summary.variable_moments = get_column_moments(dataset, encoder) if encoder.is_sparse else moments
                summary.cluster_column = roles.cluster
                if options.marginal_effects:
                    summary.effects = _compute_marginal_effects(summary, encoder, estimate.result, rows)
                summary.release_dataset()
                details = _compute_details(dataset, estimate, encoder, summary, options)

    notes = [*filter(None, [estimate.fallback]), *_describe_encoder(encoder), *loader.notes, *roles.notes]
    notes += encoder_fit.notes + summary.notes + estimate.notes
    notes += suggest_family(encoder, dataset, options, encoder_fit.is_target_ordered)
    details |= {"rows_dropped": encoder_fit.dropped_row_count, "notes": notes}
    details["std_error"] = convert_to_json_values(summary.std_error)
    model = Model(encoder, estimate.result.coef, estimate.result.intercept, float(options.threshold), details, summary)
    holdout = evaluate_chunks(model, holdout_chunks, model.threshold, roles.cluster) if holdout_chunks else None
    if holdout:
        details["holdout"] = asdict(holdout.metrics) | validate_predictions(holdout, encoder, summary.confidence_level)
        notes.append(f"Held out {describe_holdout(holdout_chunks, roles)}; nothing was learned from them.")
        notes += [f"Among the held-out rows: {note}" for note in holdout.notes]
    source_names = _list_file_names(source) if in_memory_for else []
    if in_memory_for and dataset.partition is not None and encoder.has_soft_labels:
        partition, row_indices = expand_soft_labels(dataset.partition)
        dataset = Dataset.from_partition(partition, encoder.loss, n_threads=1)
        dataset.compute_column_statistics(encoder.has_intercept)
        clusters = None if clusters is None else clusters[row_indices]
    return Training(model, dataset, estimate, holdout, roles, clusters, kept_chunks, source_names)


def _list_file_names(source: Any) -> list[str]:
    paths = [path for path in list_sources(source) if isinstance(path, str | os.PathLike) and path != "-"]
    return [os.path.basename(os.path.normpath(path)) for path in paths]


def _has_derived_columns(encoder: Encoder) -> bool:
    """The columns of such a formula are not separate variables, so its effects are computed from the raw rows."""
    return encoder.formula_offset is not None or any(isinstance(term, ProductTerm) for term in encoder.features)


def _check_target_options(encoder: Encoder, options: FitOptions) -> None:
    if encoder.has_soft_labels and options.firth and options.has_survey_design:
        firth, strata, size = map(format_option, ("firth", "survey_strata", "population_size"))
        raise ValueError(f"for trials or proportions, {firth} cannot be combined with {strata} or {size}")
    classes = encoder.target.levels
    is_requested = {
        format_option("offset") if encoder.offset else "offset()": encoder.total_offset and not encoder.is_ordered,
        format_option("threshold"): options.threshold != 0.5,
        format_option("firth"): options.firth,
        format_option("loss", "brier"): options.loss == "brier",
    }
    if len(classes) > 2 and (option := next(filter(is_requested.get, is_requested), None)):
        raise ValueError(f"{option} needs two classes, and {encoder.target.name!r} has {format_list(classes)}")


def _select_covariance(
    chunks: Chunks, encoder: Encoder, roles: Roles, clusters: Integers | None, options: FitOptions
) -> CovarianceOptions:
    is_sampling, has_trials = encoder.weight_type == "sampling", encoder.weight_type == "trials"
    if roles.survey_columns:
        from berkson.model.survey import build_survey_design

        assert isinstance(chunks, list)  # the loader keeps the rows in memory for these options
        return CovarianceOptions(options.robust, is_sampling, *build_survey_design(chunks, encoder, roles), has_trials)
    indices = None if clusters is None or options.alpha == "cv" else clusters.astype(np.intp, copy=False)
    return CovarianceOptions(options.robust, is_sampling, indices, has_trials=has_trials)


def _summarize_fit(
    dataset: Dataset, estimate: Estimate, encoder: Encoder, covariance_options: CovarianceOptions, options: FitOptions
) -> Summary:
    summary = build_summary(
        dataset.with_hard_labels() if estimate.result.options.method == "firth" else dataset,
        estimate.result,
        terms=encoder.column_names,
        classes=list(encoder.target.levels),
        is_fallback=estimate.fallback is not None,
        covariance_options=covariance_options,
        confidence_level=float(options.confidence_level),
        interval=options.interval,
    )
    if encoder.has_soft_labels:
        from berkson.inference.goodness_of_fit import add_goodness_of_fit

        add_goodness_of_fit(summary, dataset, estimate.result, covariance_options.has_trials)
    return summary


def _compute_marginal_effects(
    summary: Summary, encoder: Encoder, result: FitResult, rows: Iterable[Table] | None
) -> MarginalEffects:
    if rows is not None:
        from berkson.model.post_estimation.effects import estimate_marginal_effects

        return estimate_marginal_effects(Scorer(encoder, result.coef, result.intercept, 0.5), summary, rows)
    spans = zip(encoder.features, encoder.spans, strict=True)
    categories = [range(span.start, span.stop) for term, span in spans if isinstance(term, CategoricalFeature)]
    return summary.marginal_effects(categories)


def _compute_details(
    dataset: Dataset, estimate: Estimate, encoder: Encoder, summary: Summary, options: FitOptions
) -> dict[str, Any]:
    """Return the keys of `Model.record` that describe the fit. They are saved with the model."""
    result = estimate.result
    metrics = evaluate_dataset(dataset, result.coef, result.intercept, options.threshold, options.n_threads)
    initial_cost = math.log(dataset.n_classes)  # with every coefficient at zero
    if dataset.loss.block_type:  # its cutpoints or event counts cannot be zero too
        initial_cost = -summary.null_log_likelihood / dataset.total_weight
    elif dataset.has_offset:
        zeros = np.zeros_like(result.coef), np.zeros_like(result.intercept)
        initial_cost = evaluate_dataset(dataset, *zeros, n_threads=options.n_threads).log_loss
    return {
        "method": result.options.method,
        "alpha": float(result.penalty.alpha),
        "l1_ratio": float(options.l1_ratio),
        "standardize": result.penalty.standardize,
        "bounds": {
            name: [None if math.isinf(bound) else bound for bound in interval]
            for name, interval in parse_bounds(options.bounds).items()
        },
        "iterations": int(result.n_iter),
        "fallback": estimate.fallback,
        "rows_used": metrics.rows,
        "aliased": [encoder.column_names[column] for column in result.aliased],
        "log_likelihood": summary.log_likelihood_constant - metrics.log_loss * metrics.total_weight,
        "initial_cost": initial_cost,
        "final_cost": metrics.log_loss,
        "accuracy": metrics.accuracy,
        "training": asdict(metrics),
        "holdout": None,
    }


def _describe_encoder(encoder: Encoder) -> list[str]:
    notes = [describe_target(encoder)]
    categories = dict(level for term in encoder.features for level in term.list_reference_levels())
    if categories:
        references = [f"{name} = {level}" for name, level in categories.items()]
        notes.append(f"Reference levels: {', '.join(references)}.")
    return notes
