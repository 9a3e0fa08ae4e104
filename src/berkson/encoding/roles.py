"""Assigning a role to each column from the names and options, before any row is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from berkson.encoding.accumulators import Chunks
from berkson.encoding.encoder import Encoder
from berkson.encoding.type_inference import ID_REASON, format_exclusion_note, is_id_column
from berkson.errors import format_option
from berkson.io.names import find_columns
from berkson.io.table import Source

Names = str | Sequence[str]  # a string that is not a column name is a comma-separated list

_WEIGHT_TYPES = {"weights": "sampling", "counts": "counts", "trials": "trials"}  # by option


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    target: str | None = None
    features: Names | None = None
    ignore: Names = ()
    categorical: Names = ()
    reference: Mapping[str, object] | Names = ()  # levels by column, or "COL=LEVEL" strings
    weights: str | None = None
    counts: str | None = None
    trials: str | None = None
    offset: str | None = None
    cluster: str | None = None
    strata: str | None = None
    ordered: bool | str | Sequence[object] = False
    survey_strata: str | None = None
    population_size: str | None = None


@dataclass
class Roles:
    target: str
    weights: str | None
    weight_type: str | None  # "sampling", "counts" or "trials"
    offset: str | None
    cluster: str | None
    is_sparse: bool
    candidates: list[str] = field(default_factory=list)  # the features, unless type inference excludes them
    categorical: set[str] = field(default_factory=set)
    case_sensitive: set[str] = field(default_factory=set)  # named in `categorical`
    na_values: tuple[str, ...] | None = None
    references: dict[str, object] = field(default_factory=dict)
    base_class: object = None  # the reference level of the target
    requested_columns: set[str] = field(default_factory=set)  # named in an option, so never excluded
    strata: str | None = None
    is_target_ordered: bool = False  # by an option
    allows_proportions: bool = False  # as the target, because the standard errors will be valid for them
    survey_strata: str | None = None
    population_size: str | None = None
    notes: list[str] = field(default_factory=list)
    # A sparse source's features are unknown until it is read, so these names are not yet validated.
    sparse_features: list[str] | None = None
    sparse_ignored: list[str] = field(default_factory=list)

    @property
    def required_columns(self) -> list[str]:
        """The columns that are never imputed."""
        names = self.target, self.weights, self.offset, self.cluster, self.strata
        return [name for name in names if name is not None]

    @property
    def survey_columns(self) -> list[str]:
        return [name for name in (self.survey_strata, self.population_size) if name is not None]

    @property
    def columns_to_read(self) -> list[str]:
        return list(dict.fromkeys(self.candidates + self.required_columns + self.survey_columns))

    @property
    def string_columns(self) -> set[str]:
        target = None if self.weight_type == "trials" else self.target
        return {*self.categorical, *filter(None, [target, self.survey_strata, self.cluster, self.strata])}

    @property
    def needs_features(self) -> bool:
        """Whether a model with only an intercept is an error."""
        return True

    def define_terms(self, encoder: Encoder, chunks: Chunks) -> Encoder:
        """Return the final encoder, given one with a term for each column. A formula overrides this."""
        return encoder


def assign_roles(source: Source, options: ColumnOptions) -> Roles:
    def find_column(name: str | None) -> str | None:
        return None if name is None else find_columns([str(name)], source.names)[0]

    weight_options = [name for name in _WEIGHT_TYPES if getattr(options, name) is not None]
    if len(weight_options) > 1:
        raise ValueError("specify {} or {}, not both".format(*map(format_option, weight_options)))
    weights = find_column(getattr(options, weight_options[0])) if weight_options else None
    weight_type = _WEIGHT_TYPES[weight_options[0]] if weight_options else None
    offset, cluster, strata = map(find_column, (options.offset, options.cluster, options.strata))
    survey = find_column(options.survey_strata), find_column(options.population_size)
    ignore, categorical = _split_names(options.ignore, source), _split_names(options.categorical, source)
    features = None if options.features is None else _split_names(options.features, source)
    # Ignoring a duplicated name is unambiguous.
    ignored = set() if source.is_sparse else set(find_columns(ignore, list(dict.fromkeys(source.names))))
    assigned = {*survey, weights, offset, cluster, strata}
    unassigned = [name for name in source.names if name not in assigned and name not in ignored]
    target = find_column(options.target) or find_columns([(unassigned or source.names)[-1]], source.names)[0]
    if target in assigned:
        raise ValueError(f"column {target!r} is the target, so it cannot have another role")
    roles = Roles(target, weights, weight_type, offset, cluster, source.is_sparse, na_values=source.na_values)
    roles.survey_strata, roles.population_size = survey
    roles.strata, roles.is_target_ordered = strata, options.ordered is not False

    if source.is_sparse:
        roles.categorical = {target}.intersection(categorical)
        if len(categorical) > len(roles.categorical) or options.reference:
            names = f"{format_option('categorical')} and {format_option('reference')}"
            raise ValueError(f"a LIBSVM file's features are numeric, so {names} do not apply")
        roles.sparse_features, roles.sparse_ignored = features, ignore
        return roles

    roles.references = _parse_references(options.reference, source.names)
    roles.base_class = roles.references.pop(target, None)
    if roles.base_class is not None and roles.is_target_ordered:
        raise ValueError(f"an ordinal model has no base class, so {format_option('reference')} cannot name {target!r}")
    roles.case_sensitive = set(find_columns(categorical, source.names))
    candidates = find_columns(unassigned if features is None else features, source.names)
    _select_features(roles, source, candidates, ignored, are_requested=features is not None)
    return roles


def _split_names(names: Names, source: Source) -> list[str]:
    known_names, texts = set(source.names), [names] if isinstance(names, str) else map(str, names)
    parts = ([text] if text in known_names else filter(None, map(str.strip, text.split(","))) for text in texts)
    return list(dict.fromkeys(name for part in parts for name in part))


def _select_features(
    roles: Roles, source: Source, candidates: list[str], ignored: set[str], are_requested: bool
) -> None:
    """Add `candidates` to `roles`, except the target, the `ignored` columns and ids that no option names."""
    target, categorical = roles.target, {*roles.case_sensitive, *roles.references}
    if are_requested and target in candidates:
        advice = f"to change the target, specify {format_option('target', 'COLUMN')}"
        raise ValueError(f"column {target!r} is the target, so it cannot be a feature; {advice}")
    roles.requested_columns = categorical.union(candidates if are_requested else ())
    for name in dict.fromkeys(candidates):
        if name == target or name in ignored:
            continue
        if name not in roles.requested_columns and is_id_column(source, name):
            roles.notes.append(format_exclusion_note(name, ID_REASON))
        else:
            roles.candidates.append(name)
    for name in roles.references.keys() - roles.candidates:
        raise ValueError(f"{format_option('reference')} names {name!r}, which is neither a feature nor the target")
    roles.categorical = categorical.intersection([*roles.candidates, target])


def _parse_references(reference: Mapping[str, object] | Names, names: list[str]) -> dict[str, object]:
    if not isinstance(reference, Mapping):
        parts = [text.partition("=") for text in ([reference] if isinstance(reference, str) else reference)]
        if not all(separator for _, separator, _ in parts):
            raise ValueError(f"{format_option('reference')} needs a column and its level, as in region=south")
        reference = {name: level for name, _, level in parts}
    return dict(zip(find_columns(map(str, reference), names), reference.values(), strict=True))
