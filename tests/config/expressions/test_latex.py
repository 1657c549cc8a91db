"""Tests that LaTeX output equals its equation, compiles with plain pdflatex, and fits the page."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from matdesign.config.expressions.latex import MATH_GLYPHS, TEXT_GLYPHS, LatexFormatter, LatexSymbolTable
from matdesign.config.expressions.numeric import evaluate_formula
from matdesign.config.expressions.parse import parse_expression
from matdesign.config.expressions.tree import list_names
from matdesign.models.symbolic.printing import EquationPrinter
from tests.models.symbolic.support import fit_model, iter_latex_values

ROW = {"cement": 1.3, "water": 0.7, "Weight of the WWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWW sample as it was cast": 2.0}
LONG_NAME = f"`{list(ROW)[-1]}`"
LONG_SUM = " + ".join(f"0.0{term}23456789 * cement^{term % 3} * water" for term in range(1, 12))
LONG_EXPRESSIONS = [
    LONG_SUM,
    f"3 - 2 * ({LONG_SUM})",
    f"({LONG_SUM}) / (1 - ({LONG_SUM})) / water * cement",
    f"-cement / ({LONG_SUM})^2",
    f"sqrt({LONG_SUM}) + sqrt({LONG_SUM})^3",
    f"abs(cement - abs({LONG_SUM}))",
    f"(1 + water)^({LONG_SUM})",
    f"({LONG_SUM})^(cement * water / 3.123456789 - 1.23456789 * cement)",
    f"({LONG_SUM} > cement and not water > {LONG_SUM}) * 2",
    f"max({', '.join(f'{term}.23456789' for term in range(30))})",
    "atan(tanh(" * 10 + "1.23456789 * cement - 1.23456789 * water" + "))" * 10,
    " * ".join(["cement", "1.23456789e-7", "water", "1e+7"] * 10),
    f"{LONG_NAME}^2 / {LONG_NAME} + water^{LONG_NAME}",
]
SPECIAL_NAMES = [
    *("ω", "γ_d", "φ", "σ (MPa)", "Δt", "\N{MICRO SIGN}", "μ", "σ_c (kg/m³)", "f\N{PRIME}c", "γ\u0307", "αντοχή"),  # noqa: RUF001
    *("résistance à 28 j", "gęstość", "Größe", "șapă", "độ sụt", "w/c", "4.75", "CO₂", "1½ in", "℃", "m²_a"),
    *("a_b % & # $ ^ ~ \\ { }", r"\input{missing}", "a\n\\undefined", "^^5cundefined", "x\x00y", '3/4" <a|b>'),
    *("цемент", "вода", "水泥", "ماء", "🧱"),
]


def format_expression(source):
    node = parse_expression(source)
    return LatexFormatter(name.name for name in list_names(node)).format_node(node)


def format_block(source):
    return LatexFormatter([*ROW, "y"]).format_block({"y": parse_expression(source)}, [])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ω", r"\omega"),
        ("γ_d", r"{\gamma}_{\text{d}}"),  # noqa: RUF001
        ("σ (MPa)", r"\sigma\text{ (MPa)}"),
        ("Δt", r"\Delta\text{t}"),
        ("\N{MICRO SIGN}", r"\mu"),
        ("fly_ash", r"\text{fly\_ash}"),
        ("béton", r"\text{b\'{e}ton}"),
        ("be\u0301ton", r"\text{b\'{e}ton}"),
        ("°C", r"{}^{\circ}\text{C}"),
        ("kg/m³", r"\text{kg/m}{}^{\text{3}}"),
        ("4.75", r"\text{``}\text{4.75}\text{''}"),
        ("a--b", r"\text{a-{}-b}"),
        (r"\par{%}", r"\text{\textbackslash{}par\{\%\}}"),
    ],
)
def test_name_is_escaped_to_latex(name, expected):
    assert LatexSymbolTable("name")[name] == expected


def test_unsupported_or_ambiguous_names_are_numbered():
    symbol_table = LatexSymbolTable("name")
    symbols = [symbol_table[name] for name in ("水", "A", "\N{GREEK CAPITAL LETTER ALPHA}", "水")]
    assert symbols == [r"\langle\text{name 1}\rangle", r"\text{A}", r"\langle\text{name 2}\rangle", symbols[0]]
    assert symbol_table.format_legend()[0] == r"$\langle\text{name 1}\rangle$ stands for U+6C34. % 水"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("`w/c`^2", r"\left(\text{w/c}\right)^{2}"),
        ("2 * `a-b`", r"2 \cdot \left(\text{a-b}\right)"),
        ("log(`w/c`)", r"\ln\left(\text{w/c}\right)"),
        ("2 * `a (kg/L)`", r"2 \cdot \text{a (kg/L)}"),
        ("`m³`^2", r"\left(\text{m}{}^{\text{3}}\right)^{2}"),
        ("sqrt(a + 1) / 2e-7", r"\frac{\sqrt{\text{a} + 1}}{{2 \times 10^{-7}}}"),
    ],
)
def test_ambiguous_name_is_parenthesized(source, expected):
    assert format_expression(source) == expected


@pytest.mark.parametrize("source", LONG_EXPRESSIONS, ids=range(len(LONG_EXPRESSIONS)))
def test_line_breakable_form_preserves_value(source):
    expected = evaluate_formula(source, {name: np.array(value) for name, value in ROW.items()})
    assert list(iter_latex_values(format_block(source), ROW)) == [pytest.approx(float(expected), rel=1e-12)]


def test_line_break_penalty_is_lower_between_terms():
    penalties = re.findall(r"\\penalty(\d+) [-+]", format_expression(f"1 - exp({LONG_SUM}) + water"))
    assert penalties == ["0", *["50"] * 10, "0"]


def format_special_equation():
    """Return the LaTeX of a fitted equation with special characters in its names, categories and units."""
    frame = pd.DataFrame({"ω": np.arange(12.0) - 3, "вид": ["50% & $", "щебень", "é"] * 4})
    frame["σ_c"] = frame["ω"] ** 2 + [0, 5, 9] * 4
    spec = {"inputs": {"ω": {"unit": "°C"}, "вид": {"categorical": True}}, "outputs": {"σ_c": {"unit": "МПа"}}}
    return EquationPrinter(fit_model(frame, "polynomial", **spec).equations[0]).to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_pdflatex_compiles_special_names_without_overfull_boxes(tmp_path):
    all_names = [*SPECIAL_NAMES, *MATH_GLYPHS, *TEXT_GLYPHS]
    squares = {name: parse_expression("y^2") for name in all_names}
    powers = parse_expression(" + ".join(f"`{name}`^2" for name in SPECIAL_NAMES))
    multipage_block = format_block(f"exp({' + '.join([LONG_SUM] * 20)})")
    blocks = [
        LatexFormatter([*all_names, "y"]).format_block(squares | {"y": powers}, []),
        format_special_equation(),
        multipage_block,
    ]
    body = "".join([*blocks, *map(format_block, LONG_EXPRESSIONS)])
    document = rf"\documentclass[12pt]{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "page.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-draftmode", "-interaction=nonstopmode", "-no-shell-escape", "page.tex"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    log = (tmp_path / "page.log").read_text(encoding="latin-1")
    assert re.findall(r"^(?:!|Overfull|Missing character|LaTeX.*Warning).*", log, re.MULTILINE) == []
    assert "[5]" in log, "the document must have at least 5 pages"
