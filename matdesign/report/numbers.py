"""Formatting of numbers, units and labels for display."""

import math
from collections.abc import Iterable, Sequence

from matdesign.results.data import ColumnSummary
from matdesign.utils.units import format_unit_label, round_significant


def format_number(value: float | str | None, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, keeping all digits before the decimal point.

    An exponent is used only outside [1e-4, 1e9). A string is returned unchanged; None, NaN and infinity give a dash.
    """
    if isinstance(value, str):
        return value
    if value is None or not math.isfinite(value):
        return "–"
    if value == 0 or not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits}g}"
    return f"{value:.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def format_setting(value: float | str) -> str:
    """Format an input's value to at most 6 significant digits. A category is returned unchanged."""
    return value if isinstance(value, str) else f"{value:.6g}"


def format_setting_range(low: float, high: float) -> str:
    """Format a range of an input's values as "low to high"."""
    return f"{format_setting(low)} to {format_setting(high)}"


def format_rounded(value: float | str, digits: int = 4) -> str:
    """Format a number to `digits` significant digits, or exactly if it has just one more, as typed values often do."""
    if isinstance(value, str) or not math.isfinite(value):
        return format_number(value)
    is_short = math.isclose(value, round_significant(value, digits + 1), rel_tol=1e-9)
    return format_setting(value if is_short else float(format_number(value, digits)))


def snap_to_zero(value: float, magnitude: float) -> float:
    """Return 0 if `value` is only floating-point error relative to `magnitude`, else `value`."""
    return 0.0 if abs(value) < 1e-8 * magnitude else value


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage with at most 4 significant digits, such as "97.5 %"."""
    return f"{100 * fraction:.4g} %"


def format_whole_percent(fraction: float) -> str:
    return format_percent(round(fraction, 2))


def format_probability(probability: float) -> str:
    """Format `probability` as a whole percentage, or as "under 1 %" or "over 99 %". NaN gives a dash.

    It is rounded down, so that a value just short of a confidence level never appears to reach it.
    """
    if math.isnan(probability):
        return "–"
    if probability > 0.99:
        return "over 99 %"
    return "under 1 %" if probability < 0.01 else f"{math.floor(100 * probability + 1e-9)} %"


def append_unit(text: str, unit: str | None) -> str:
    """Return `text` followed by `unit`, if there is one."""
    return f"{text} {unit}" if unit else text


def format_difference(value: float, unit: str | None, *, log_scale: bool = False) -> str:
    """Format a difference with its unit, or as a factor if `log_scale` says that it is in log10 units.

    The unit "%" becomes "percentage points", since "3 %" would read as a relative difference.
    """
    if log_scale:
        return f"a factor of {format_number(10**value)}"
    return append_unit(format_number(value, 2), "percentage points" if unit == "%" else unit)


def join_with_and(items: Sequence[str]) -> str:
    """Join `items` as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_prediction(predicted: float, lower: float, upper: float, scale: str | None, unit: str | None) -> list[str]:
    """Format a prediction as two table cells: its value and interval or, if pass/fail, its pass probability."""
    if scale == "pass_fail":
        return [f"{format_probability(predicted)} pass", "pass or fail"]
    return [append_unit(format_number(predicted), unit), f"{format_number(lower)} to {format_number(upper)}"]


class ColumnUnits:
    """Looks up the unit and scale of a column, for results that hold only its name."""

    def __init__(self, columns: Iterable[ColumnSummary] = ()) -> None:
        self.columns = {column.name: column for column in columns}

    def get_unit(self, name: str) -> str | None:
        """Return the unit of the column `name`, which may include an age: "strength(age=7)" or "strength at 7"."""
        call_name = name.rpartition("(")[0]
        candidates = (name, call_name, call_name.strip("`"), name.rpartition(" at ")[0])
        return next((self.columns[candidate].unit for candidate in candidates if candidate in self.columns), None)

    def format_label(self, name: str) -> str:
        """Return the column's name with its unit, for a table header."""
        return format_unit_label(name, self.get_unit(name))

    def format_value(self, name: str, value: float | str, digits: int = 4) -> str:
        """Format a value of the column `name` without its unit, showing round-off error as 0."""
        column = self.columns.get(name)
        if column and not isinstance(value, str):
            value = snap_to_zero(value, max(abs(column.min or 0), abs(column.max or 0)))
        return format_rounded(value, digits)

    def is_pass_fail(self, name: str) -> bool:
        """Return whether the named column is a binary pass/fail output."""
        return name in self.columns and self.columns[name].scale == "pass_fail"

    @property
    def age_unit(self) -> str | None:
        return next((column.unit for column in self.columns.values() if column.role == "age"), None)
