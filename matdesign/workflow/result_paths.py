"""Resolves dotted paths into the stages' results, such as `optimize.boundary.expected.x_range`.

A step is a field, a key or an index. A list of rows needs no step: the path continues into each of its rows.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from types import UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, JsonValue
from typing_extensions import is_typeddict

from matdesign.config.expectations import Expectation, ExpectedValue, RowSelector
from matdesign.config.root import Spec
from matdesign.errors import suggest_name
from matdesign.results.stages import StageResults

RowFields = Mapping[str, Any]
RowLabels = Mapping[str, ExpectedValue]

# The fields that identify a row of a result, and the phrase for each in a message.
LABEL_TEMPLATES = {
    "model": "of {}",
    "mix": "of the mix {}",
    "input": "of {}",
    "name": "of {}",
    "column": "of {}",
    "term": "of {}",
    "source": "of {}",
    "output": "on {}",
    "n_inputs": "with {} inputs",
    "protocol": "by the {} protocol",
    "scored_on": "on {}",
}


class PathMatch(NamedTuple):
    row: RowFields  # the fields of every row that the path went through
    value: Any


def _resolve_path(value: Any, path: str, row: RowFields) -> Iterator[PathMatch]:
    """Yield every value at the dotted `path` in a nested result, descending into lists; nothing if a key is missing."""
    if not path:
        yield PathMatch(row, value)
    elif isinstance(value, list | tuple) and not path.partition(".")[0].isdigit():
        for item in value:
            if isinstance(item, BaseModel | dict):
                yield from _resolve_path(item, path, {**row, **dict(item)})
    elif isinstance(value, list | tuple | BaseModel | dict):
        children = enumerate(value) if isinstance(value, list | tuple) else dict(value).items()
        for key, child in children:
            if path == str(key) or path.startswith(f"{key}."):  # a key may itself contain dots
                yield from _resolve_path(child, path[len(f"{key}.") :], row)


class PathTarget(NamedTuple):
    """The type that a path leads to, found from the results' annotations alone."""

    annotation: Any
    row_fields: frozenset[str]  # the fields that can select among its rows


def resolve_path_types(annotation: Any, path: str, row_fields: frozenset[str] = frozenset()) -> list[PathTarget]:
    """Return the types that a dotted `path` reaches in a nested type. Raise `ValueError` for an unknown field."""
    members = flatten_union(annotation)
    if not path or annotation is JsonValue:
        return [PathTarget(member, row_fields) for member in members]
    targets, errors = [], []
    for member in members:
        for inner_type, rest, fields in _iter_path_steps(member, path):
            try:
                targets += resolve_path_types(inner_type, rest, row_fields | fields)
            except ValueError as error:
                errors.append(error)
    if targets:
        return targets
    if errors:
        raise errors[0]
    step = path.partition(".")[0]
    valid_fields = dict.fromkeys(field for member in members for field in get_field_types(member))
    raise ValueError(f'"{step}" is not part of that result. {suggest_name(step, valid_fields)}')


def _iter_path_steps(annotation: Any, path: str) -> Iterator[tuple[Any, str, frozenset[str]]]:
    """Yield each way to follow a dotted path one level into a type, as (inner type, remaining path, item's fields)."""
    steps = path.split(".")
    if get_origin(annotation) is dict:
        value_type = get_args(annotation)[1]
        has_fields = any(map(get_field_types, flatten_union(value_type)))  # if so, the last step is not in the key
        for n_steps in range(1, max(1, len(steps) - has_fields) + 1):
            yield value_type, ".".join(steps[n_steps:]), frozenset()
    elif get_origin(annotation) in (list, tuple):
        item_type = get_args(annotation)[0]
        if steps[0].isdigit():
            yield item_type, ".".join(steps[1:]), frozenset()
        elif fields := get_field_types(item_type):
            yield item_type, path, frozenset(fields)
    elif steps[0] in (fields := get_field_types(annotation)):
        yield fields[steps[0]], ".".join(steps[1:]), frozenset()


def flatten_union(annotation: Any) -> list[Any]:
    """Return the member types of a possibly nested union, without None and without `Annotated` metadata."""
    if get_origin(annotation) is Annotated:
        return flatten_union(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        members = (member for member in get_args(annotation) if member is not type(None))
        return [option for member in members for option in flatten_union(member)]
    return [annotation]


def get_field_types(annotation: Any) -> dict[str, Any]:
    """Return the field types of a pydantic model or a TypedDict by name, or an empty dict for any other type."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return {name: field.annotation for name, field in annotation.model_fields.items()}
    return get_type_hints(annotation) if is_typeddict(annotation) else {}


@dataclass(frozen=True)
class MetricValue:
    name: str
    labels: RowLabels
    value: Any  # a number, a word or a list; None if it could not be computed
    comparison: str = ""  # the phrase that names the reference value, if there is one

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, _format_labels(self.labels), self.comparison]))


def _format_labels(labels: RowLabels) -> str:
    """Describe a result row by its labels, as in "of auto on strength" for the model auto and the output strength."""
    templates = {field: template for field, template in LABEL_TEMPLATES.items() if field in labels}
    templates |= {field: f"with {field} {{}}" for field in labels if field not in templates}
    return " ".join(template.format(format_metric_value(labels[field])) for field, template in templates.items())


def format_metric_value(value: Any) -> str:
    """Format a result for a message: a fractional number to 4 digits, a boolean in lower case, a list in brackets."""
    if isinstance(value, list):
        return f"[{', '.join(map(format_metric_value, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.4g}" if isinstance(value, float) and not value.is_integer() else str(value).removesuffix(".0")


def build_row_filter(expectation: Expectation, spec: Spec) -> RowSelector:
    """Return the field values by which an `expect` assertion selects result rows, with default model and protocol."""
    row_filter: dict[str, list[Any]] = {"model": expectation.model, "output": expectation.output}
    if expectation.protocol or expectation.metric:
        row_filter["protocol"] = [expectation.protocol or "honest"]
    if expectation.metric and not expectation.model and "model" not in expectation.order:
        row_filter["model"] = [spec.first_model]
    return {field: values for field, values in row_filter.items() if values} | expectation.where


def _list_label_combinations(row_filter: RowSelector) -> list[RowLabels]:
    """Expand a mapping of fields to lists of values into its Cartesian product, one dict per combination."""
    return [dict(zip(row_filter, values, strict=True)) for values in product(*row_filter.values())]


def iter_metric_values(expectation: Expectation, spec: Spec, results: StageResults) -> Iterator[MetricValue]:
    """Yield the result values that an `expect` assertion tests. A missing row yields None, so that it fails."""
    stage, _, path = expectation.path.partition(".")
    matches = list(_resolve_path(getattr(results, stage), path, {}))
    for labels in _list_label_combinations(build_row_filter(expectation, spec)):
        for metric in _select_metric_values(expectation, matches, labels):
            if not expectation.reference_selector:
                yield metric
                continue
            for changes in _list_label_combinations(expectation.reference_selector):
                for reference in _select_metric_values(expectation, matches, {**metric.labels, **changes}):
                    yield _compare_metrics(metric, reference, changes, divides=bool(expectation.divided_by))


def _select_metric_values(expectation: Expectation, matches: list[PathMatch], labels: RowLabels) -> list[MetricValue]:
    """Return the values of the result rows whose fields equal `labels`, or a single value of None if none do."""
    name = expectation.metric or expectation.path + ("" if expectation.at is None else f" at {expectation.at:g}")
    metrics = []
    for match in matches:
        if all(is_same_value(match.row.get(field), value) for field, value in labels.items()):
            row_labels = {field: match.row[field] for field in LABEL_TEMPLATES if field in match.row}
            metrics.append(MetricValue(name, row_labels | dict(labels), _get_match_value(match, expectation)))
    return metrics or [MetricValue(name, labels, None)]


def is_same_value(actual: object, expected: ExpectedValue) -> bool:
    """Return whether a result equals the value in a spec, across types: "28" equals 28.0, and True equals "true"."""
    if isinstance(actual, str) and isinstance(expected, float):
        with suppress(ValueError):
            return float(actual) == expected
    return expected in (actual, format_metric_value(actual))


def _get_match_value(match: PathMatch, expectation: Expectation) -> Any:
    """Return the value to assert on: a result, or a feasible region's y range at x = `at`; None for None or NaN."""
    value = match.value
    if expectation.at is not None and value is not None:
        value = value.evaluate_edges(expectation.at)
    parts = list(value) if isinstance(value, list | tuple) else [value]
    if any(part is None or (isinstance(part, float) and math.isnan(part)) for part in parts):
        return None
    return parts if isinstance(value, list | tuple) else value


def is_numeric_value(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _compare_metrics(metric: MetricValue, reference: MetricValue, changes: RowLabels, *, divides: bool) -> MetricValue:
    """Return `metric` minus, or divided by, `reference` (such as another model's score), with a phrase saying so."""
    comparison = f"{'divided by' if divides else 'less'} that {_format_labels(changes)}"
    if not (is_numeric_value(metric.value) and is_numeric_value(reference.value)) or (divides and not reference.value):
        return replace(metric, value=None, comparison=comparison)
    value = metric.value / reference.value if divides else metric.value - reference.value
    operands = f"{format_metric_value(metric.value)} against {format_metric_value(reference.value)}"
    return replace(metric, value=value, comparison=f"{comparison} ({operands})")
