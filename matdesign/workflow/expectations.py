"""Validates the spec's `expect` lines before a run, and evaluates them against the stages' results."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any, get_args, get_origin, get_type_hints

from matdesign.config.expectations import Expectation, ExpectedValue, RowOrder, to_order_groups
from matdesign.config.load import LoadedSpec
from matdesign.config.names import REST_AMOUNT, check_name_defined, list_scored_models
from matdesign.config.root import Spec
from matdesign.errors import format_list, suggest_name
from matdesign.results.design import WindowBoundary
from matdesign.results.stages import ExpectationOutcome, StageResults
from matdesign.workflow import result_paths
from matdesign.workflow.result_paths import LABEL_TEMPLATES, MetricValue, format_metric_value, is_numeric_value

EQUALITY_RTOL = 1e-9  # so that 0.1 + 0.2 equals 0.3


def check_expectations(loaded_spec: LoadedSpec) -> None:
    """Raise `SpecError` if an assertion under the spec's `expect` names a result, field or model that cannot exist."""
    for index, expectation in enumerate(loaded_spec.spec.expect):
        try:
            _check_expectation(expectation, loaded_spec.spec)
        except ValueError as error:
            raise loaded_spec.build_error(("expect", index), str(error)) from None


def _check_expectation(expectation: Expectation, spec: Spec) -> None:
    """Raise `ValueError` if one `expect` assertion has an invalid result path, row filter or model name."""
    if expectation.stage == "optimize" and spec.optimize is None:
        raise ValueError("this spec has no optimize section.")
    stage, _, path = expectation.path.partition(".")
    targets = result_paths.resolve_path_types(get_type_hints(getattr(StageResults, stage).func)["return"], path)
    _check_path_is_leaf(expectation, targets)
    fields = sorted({field for target in targets for field in target.row_fields})
    row_filter = result_paths.build_row_filter(expectation, spec)
    for field in (*row_filter, *expectation.reference_selector, *expectation.order):
        if field not in fields:
            raise ValueError(f'{expectation.path} has no "{field}" to choose by. {suggest_name(field, fields)}')
    if not set(expectation.order) <= set(LABEL_TEMPLATES):
        choices = format_list(field for field in fields if field in LABEL_TEMPLATES)
        raise ValueError(f"order takes one of {choices}, not {format_list(expectation.order)}.")
    _check_model_names(expectation, spec)


def _check_path_is_leaf(expectation: Expectation, targets: list[result_paths.PathTarget]) -> None:
    """Raise `ValueError` unless an assertion's dotted path ends at a value or, with `at`, a feasible region's edge."""
    path = expectation.path
    if expectation.at is not None:
        if not any(target.annotation is WindowBoundary for target in targets):
            raise ValueError(f"`at` is for optimize.boundary.expected and optimize.boundary.confident, not {path}.")
    elif parts := [field for target in targets for field in _list_inner_fields(target.annotation)]:
        raise ValueError(f"{path} has several parts. Add one to the path. {suggest_name('', dict.fromkeys(parts))}")
    elif any(get_origin(target.annotation) is dict for target in targets):
        raise ValueError(f"{path} has a part for each name. Add one to the path.")


def _list_inner_fields(annotation: Any) -> list[str]:
    """Return the field names of a pydantic model or TypedDict annotation, or of the items of a list annotation."""
    members = result_paths.flatten_union(get_args(annotation)[0]) if get_origin(annotation) is list else [annotation]
    return [field for member in members for field in result_paths.get_field_types(member)]


def _check_model_names(expectation: Expectation, spec: Spec) -> None:
    """Raise `ValueError` if an `expect` assertion names an unknown model. Other names are known only after a run."""
    valid_names = list_scored_models(list(spec.models))
    groups = to_order_groups(expectation.order.get("model", []))
    ordered_names = [name for group in groups for name in group if name != REST_AMOUNT]
    for name in (*expectation.reference_selector.get("model", []), *ordered_names):
        check_name_defined(str(name), valid_names, "a model")


def _evaluate_order(
    metrics: Iterable[MetricValue], field: str, order: RowOrder, tolerance: float
) -> Iterator[tuple[MetricValue, str | None]]:
    """Rank results that differ only in `field`, such as the model; yield each ranking and how it violates `order`."""
    by_labels: dict[tuple[tuple[str, ExpectedValue], ...], list[MetricValue]] = {}
    for metric in metrics:
        by_labels.setdefault(tuple(item for item in metric.labels.items() if item[0] != field), []).append(metric)
    for labels, rows in by_labels.items():
        values = {format_metric_value(row.labels[field]): row.value for row in rows if is_numeric_value(row.value)}
        groups = _expand_rest_group(to_order_groups(order), list(values))
        ranking = [name for name in values if any(name in group for group in groups)]
        ranking.sort(key=values.__getitem__, reverse=True)
        yield replace(rows[0], labels=dict(labels), value=ranking), _describe_order_violation(groups, values, tolerance)


def _expand_rest_group(groups: list[list[str]], names: list[str]) -> list[list[str]]:
    """In an expected ranking (groups of names), replace the "rest" wildcard with the `names` that no group lists."""
    if REST_AMOUNT in names:  # a row has that name, so it is not a placeholder
        return groups
    rest = [name for name in names if not any(name in group for group in groups)]
    return [[part for name in group for part in (rest if name == REST_AMOUNT else [name])] for group in groups]


def _describe_order_violation(groups: list[list[str]], values: dict[str, float], tolerance: float) -> str | None:
    """Return a phrase on how `values` contradict the expected descending ranking `groups`, or None if they do not."""
    if missing := [name for group in groups for name in group if name not in values]:
        return f"could not be computed for {missing[0]}"
    for earlier, later in combinations(filter(None, groups), 2):
        lowest, highest = min(earlier, key=values.__getitem__), max(later, key=values.__getitem__)
        if values[lowest] < values[highest] - tolerance:
            above, below = (f"{name} ({format_metric_value(values[name])})" for name in (highest, lowest))
            return f"puts {above} above {below}"
    return None


def evaluate_expectations(spec: Spec, stage: str, results: StageResults) -> Iterator[ExpectationOutcome]:
    """Test the spec's `expect` assertions about `stage` against its results, and yield an outcome for each value."""
    for line, expectation in enumerate(spec.expect, 1):
        if expectation.stage != stage:
            continue
        metrics, claim = list(result_paths.iter_metric_values(expectation, spec, results)), expectation.claim
        checks = [] if expectation.order else [(m, _describe_limit_violation(expectation, m.value)) for m in metrics]
        for field, order in expectation.order.items():
            checks += _evaluate_order(metrics, field, order, expectation.tolerance)
        for metric, miss in checks:
            yield ExpectationOutcome(line=line, claim=claim, figure=str(metric), value=metric.value, miss=miss)


def _describe_limit_violation(expectation: Expectation, value: Any) -> str | None:
    """Return how `value` violates the `equals`, `min` or `max` of `expectation`, or None if it meets them."""
    if value is None:
        return "could not be computed"
    prefix = f"is {format_metric_value(value)}"
    suffix = f", with a tolerance of {expectation.tolerance:g}" if expectation.tolerance else ""
    if expectation.equals is not None:
        if _is_within_tolerance(value, expectation.equals, expectation.tolerance):
            return None
        if is_numeric_value(value) and isinstance(expectation.equals, float):
            return f"{prefix}, which is {abs(value - expectation.equals):.2g} from {expectation.equals:g}{suffix}"
        return f"{prefix}, and not {format_metric_value(expectation.equals)}{suffix}"
    numbers = value if isinstance(value, list) else [value]
    if not numbers or not all(map(is_numeric_value, numbers)):
        return f"{prefix}, and not a number"
    if expectation.min is not None and (deficit := expectation.min - min(numbers)) > expectation.tolerance:
        return f"{prefix}, which is {deficit:.2g} below the minimum {expectation.min:g}{suffix}"
    if expectation.max is not None and (excess := max(numbers) - expectation.max) > expectation.tolerance:
        return f"{prefix}, which is {excess:.2g} above the maximum {expectation.max:g}{suffix}"
    return None


def _is_within_tolerance(value: Any, expected: Any, tolerance: float) -> bool:
    """Return whether a result equals its expected value: numbers within `tolerance`, and lists item by item."""
    if isinstance(value, list) and isinstance(expected, list):
        pairs = zip(value, expected, strict=False)
        return len(value) == len(expected) and all(_is_within_tolerance(*pair, tolerance) for pair in pairs)
    if is_numeric_value(value) and is_numeric_value(expected):
        return abs(value - expected) <= tolerance + EQUALITY_RTOL * abs(expected)
    return result_paths.is_same_value(value, expected)
