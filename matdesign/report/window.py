"""Report blocks for the design window: passing ranges, fitted edges, the cost of confidence and the posterior."""

from collections.abc import Sequence

from matdesign.report import numbers
from matdesign.report.blocks import MODES_NOTE, R_HAT_NOTE, Block, Paragraph, TextTable
from matdesign.report.numbers import ColumnUnits, format_number, format_percent, format_rounded
from matdesign.results import design
from matdesign.results.design import RangeStopReason
from matdesign.utils.units import round_significant

MAX_RHAT = 1.1
EDGE_ROUNDING_TOLERANCE = 5e-4  # fraction of the y axis by which rounding its coefficients may move an edge
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
STOP_LABELS: dict[RangeStopReason, tuple[str, str]] = {  # the marker in the table, and its legend
    "fails": ("then fails", "past this value the mix no longer passes."),
    "untested": ("edge of data", "the edge of the tested mixes, not of passing. Past it, the data cannot tell."),
    "uncastable": ("failed mix", "past this value the mix is too like one that could not be cast or tested."),
    "range": ("spec's range", "the range that the spec allows ends here. The mix may still pass beyond it."),
    "constraint": ("constraint", "a step farther would break a constraint, or leave no way to keep a sum."),
}


def _format_numeric_range(low: float | None, high: float | None) -> str:
    if low is None or high is None:
        return "none"
    return f"{format_rounded(low)} only" if low == high else f"{format_rounded(low)} to {format_rounded(high)}"


def _format_range_with_stops(
    low: float | None, high: float | None, low_stop: RangeStopReason | None, high_stop: RangeStopReason | None
) -> str:
    """Format an input's passing range with the reason for each end. A line can break only between the two ends."""
    if low is None or high is None:
        return "none"
    if low == 0 and low_stop == "untested":  # nothing below 0 can be tested
        low_stop = None
    ends = (_format_range_end(low, low_stop), f"to {_format_range_end(high, high_stop)}")
    return " ".join(end.replace(" ", NO_BREAK_SPACE) for end in ends)


def _format_range_end(end: float, stop: RangeStopReason | None) -> str:
    """Format one end of an input's passing range with any reason why it ends there, as in "350 (edge of data)"."""
    return f"{format_rounded(end)} ({STOP_LABELS[stop][0]})" if stop else format_rounded(end)


def _build_stop_legend(rows: Sequence[Sequence[str]]) -> list[Block]:
    """Return a legend for the labels, such as "edge of data", that say in a table why an input's passing range ends."""
    cells = [cell for row in rows for cell in row[1:]]
    meanings = {f"({marker})": meaning for marker, meaning in STOP_LABELS.values()}
    meanings["none"] = "the best mix itself falls short of this."
    used_markers = [marker for marker in meanings if any(marker.replace(" ", NO_BREAK_SPACE) in cell for cell in cells)]
    return [Paragraph(f"{marker.strip('()').capitalize()}: {meanings[marker]}", "note") for marker in used_markers]


def count_required_digits(edge: design.WindowEdge, tolerance: float) -> int:
    """Return the fewest significant digits (3 to 15) for a polynomial's coefficients that keep it within `tolerance`.

    The bound is the sum of |error of coefficient k| × max|x|^k. Terms often nearly cancel, so no fixed count suffices.
    """
    max_x = max(map(abs, edge.valid))
    for digits in range(3, 15):
        errors = (abs(round_significant(value, digits) - value) for value in edge.coefficients)
        if sum(error * max_x**power for power, error in enumerate(errors)) <= tolerance:
            return digits
    return 15


def format_polynomial(coefficients: Sequence[float], x: str, digits: int) -> str:
    """Format the polynomial in `x` whose `coefficients` are in ascending order of power."""
    parts = []
    for power, coefficient in enumerate(coefficients):
        term = f"{round_significant(coefficient, digits):+.15g}"
        if power > 0:
            term += f" * {x}" if power == 1 else f" * {x}^{power}"
        parts.append(term)
    return " ".join(parts).removeprefix("+").replace(" +", " + ").replace(" -", " - ")


def build_passing_range_blocks(
    passing_ranges: Sequence[design.PassingRange], box: Sequence[design.BoxSide], confidence: float, units: ColumnUnits
) -> list[Block]:
    """Return a table of how far each input of the best mix may vary and still pass, alone and with the others."""
    if not passing_ranges:
        return []
    sides = {side.input: side for side in box}
    rows = []
    for entry in passing_ranges:
        expected = (entry.expected_low, entry.expected_high, entry.expected_low_stop, entry.expected_high_stop)
        confident = (entry.confident_low, entry.confident_high, entry.confident_low_stop, entry.confident_high_stop)
        row = [units.format_label(entry.input), units.format_value(entry.input, entry.value)]
        row += [_format_range_with_stops(*expected), _format_range_with_stops(*confident)]
        if side := sides.get(entry.input):
            row.append("the balance" if side.balance else _format_numeric_range(side.low, side.high))
        rows.append(row)
    text = "Each input may move this far alone."
    text += " The others stay as in the best mix, unless they keep a sum or the yield."
    headers = ["input", "best mix", "expected to pass", f"{format_percent(confidence)} sure to pass"]
    if box:
        text += " All may move together anywhere inside the box, which need not hold the best mix."
        headers.append(f"box at {format_percent(confidence)}")
    return [Paragraph(text), TextTable(headers, rows, n_label_columns=len(headers)), *_build_stop_legend(rows)]


def build_window_edge_blocks(
    window: design.WindowBoundaries | None, confidence: float, units: ColumnUnits
) -> list[Block]:
    """Return a table of polynomials fitted to the lower and upper edges of the region that meets all requirements."""
    if window is None:
        return []
    rows = []
    boundaries = {"expected to pass": window.expected, f"at {format_percent(confidence)}": window.confident}
    for label, boundary in boundaries.items():
        if boundary is None:
            continue
        for sign, edge in (("≥", boundary.lower), ("≤", boundary.upper)):
            if edge:
                y_span = boundary.y_range[1] - boundary.y_range[0]
                digits = count_required_digits(edge, EDGE_ROUNDING_TOLERANCE * y_span)
                formula = f"{window.y} {sign} {format_polynomial(edge.coefficients, window.x, digits)}"
                max_error = numbers.snap_to_zero(edge.largest_error, max(map(abs, boundary.y_range)))
                error = numbers.append_unit(format_number(max_error, 2), units.get_unit(window.y))
                rows.append([label, formula, _format_numeric_range(*edge.valid), f"{edge.r2:.3f}", error])
    if not rows:
        return []
    headers = ["window", "edge", f"for {units.format_label(window.x)}", "R²", "largest error"]
    return [Paragraph(f"The window's edges on the map. {window.slice}"), TextTable(headers, rows, n_label_columns=2)]


def build_confidence_cost_blocks(result: design.BestMixResult, units: ColumnUnits) -> list[Block]:
    """Return a table of the best objective value that can be reached at each confidence level."""
    rows = [[format_percent(level), format_number(value, 3)] for level, value in result.by_confidence]
    return [TextTable(["confidence", *map(units.format_label, result.objectives)], rows)] if rows else []


def build_posterior_blocks(marginals: Sequence[design.InputPosterior] | None, units: ColumnUnits) -> list[Block]:
    """Return a table of each input's posterior, with a warning if the MCMC chains disagree."""
    if marginals is None:
        return []
    rows = []
    for marginal in marginals:
        name, interval = marginal.input, "–"
        modes = [units.format_value(name, mode, 3) for mode in (marginal.joint_mode, marginal.marginal_mode)]
        if marginal.low is not None and marginal.high is not None:
            interval = " to ".join(units.format_value(name, end, 3) for end in (marginal.low, marginal.high))
        diagnostics = [format_number(marginal.rhat), format_number(marginal.effective_size, 1)]
        rows.append([units.format_label(name), *modes, interval, *diagnostics])
    intro = "Bayesian design samples many mixes, and the better ones more often. Nine in ten lie in the credible range."
    ess_note = "Effective draws is how many independent mixes the sample is worth."
    blocks: list[Block] = [
        Paragraph(" ".join([intro, MODES_NOTE, R_HAT_NOTE, ess_note])),
        TextTable(["posterior", "joint mode", "own mode", "90 % credible", "R-hat", "effective draws"], rows),
    ]
    if any(marginal.rhat > MAX_RHAT for marginal in marginals):
        blocks.append(Paragraph(f"The chains disagree (R-hat above {MAX_RHAT}), so these ranges are rough.", "caution"))
    return blocks
