"""Formatting of expressions as LaTeX that pdflatex can typeset with amsmath alone. User text never runs a command.

TeX breaks the lines itself, but not inside a fraction, a root, an exponent or `\\left` ... `\\right`. Each of those
therefore has a breakable fallback form, used when it would be too wide.
"""

import re
import string
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from matdesign.config.expressions import notation
from matdesign.config.expressions.algebra import build_product
from matdesign.config.expressions.notation import PREC_ATOM, PREC_NEGATIVE, PREC_POWER, PREC_SUM, format_float
from matdesign.config.expressions.tree import Call, Chain, Name, Node, Number, is_condition

# In ems. Anything wider must be breakable, which leaves a third of an article's line for adjacent symbols.
MAX_UNBROKEN_WIDTH = 20
# TeX breaks a line where the penalty is least: before a term, then after a product's sign (700), and only then here.
FALLBACK_BREAK = r"\penalty900 "
ZERO_WIDTH_PATTERN = re.compile(r"\\(?:left|right|text|frac|operatorname|[bB]ig[lr])\b|\s*\\penalty\d+|[\\{}^]")

GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho varsigma sigma tau upsilon "
    "varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega epsilon vartheta varrho phi"
)
GREEK_LETTERS = dict(zip("αβγδεζηθικλμνξπρςστυφχψωΓΔΘΛΞΠΣΥΦΨΩϵϑϱϕ", GREEK_NAMES.split(), strict=True))
MATH_SIGNS = dict(zip("×·±≤≥≈∞$", ("times", "cdot", "pm", "le", "ge", "approx", "infty", "mathdollar"), strict=True))
MATH_GLYPHS = {
    **{letter: f"\\{name}" for letter, name in GREEK_LETTERS.items()},
    **{sign: f"{{\\{name}}}" for sign, name in MATH_SIGNS.items()},
    **{"°": r"{}^{\circ}", "\N{PRIME}": "{}'", "−": "{-}", "\N{INCREMENT}": r"\Delta"},
}

SPECIAL_LETTERS = dict(zip("ßæÆœŒøØłŁı", ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i"), strict=True))
T1_LETTERS = dict(zip("ðÐþÞđĐ", ("dh", "DH", "th", "TH", "dj", "DJ"), strict=True))
T1_TEMPLATE = r"{{\fontencoding{{T1}}\selectfont{}}}"  # LaTeX's default fonts lack these
TEXT_GLYPHS = {
    **{character: character for character in string.ascii_letters + string.digits + " !'()*+,-./:;=?@[]"},
    **{character: f"\\{character}" for character in "&%#_{}"},
    **{character: f"\\{character}{{}}" for character in "^~`"},
    **{"\\": r"\textbackslash{}", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{'"': r"\texttt{\char34}", "’": "'", "–": r"\textendash{}", "\N{FRACTION SLASH}": "/"},
    **{letter: f"\\{name}{{}}" for letter, name in SPECIAL_LETTERS.items()},
    **{letter: T1_TEMPLATE.format(f"\\{name}") for letter, name in T1_LETTERS.items()},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True)),  # noqa: RUF001 (Greek that TeX sets as Latin)
    "‰": r"\textperthousand{}",
}

ACCENTS_ABOVE = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c", "`'^~=u.\"rHv", strict=True)
)
ACCENTS_BELOW = {"\u0323": "d", "\u0326": "textcommabelow", "\u0327": "c"}
OGONEK = "\u0328"
GREEK_ACCENTS = {"\u0301": "acute", "\u0302": "hat", "\u0304": "bar", "\u0307": "dot", "\u0308": "ddot"}
GRAPHEME_PATTERN = re.compile(".[\u0300-\u036f]*")

LATEX_OPERATORS = {"*": r"\cdot", "==": "=", "!=": r"\ne", "<=": r"\le", ">=": r"\ge", "and": r"\land", "or": r"\lor"}
LATEX_FUNCTIONS = {
    **{name: rf"\arc{name[1:]}" for name in ("asin", "acos", "atan")},
    **{name: rf"\operatorname{{{name}}}" for name in ("count", "pow")},
    **{"log": r"\ln", "log10": r"\log_{10}", "not": r"\lnot"},
}
# A line may break before each term, but less readily for each bracket around it, so that terms stay whole if they can.
TERM_BREAK_PATTERN = re.compile(r"\n  \\penalty(\d+) ")
PENALTY_PER_BRACKET, MAX_BREAK_PENALTY = 50, 650
MAX_EXPONENT_WIDTH = 6  # in ems, on a base that may itself fill a line
HANGING_INDENT = r"\hangindent=2em "


class NoGlyphError(Exception):
    """pdflatex's own fonts cannot show a character."""


class Glyph(NamedTuple):
    source: str
    is_math: bool = False


def _estimate_width(source: str) -> float:
    """Estimate the typeset width of LaTeX source in ems. A command counts as its name, so this tends to be high."""
    characters = ZERO_WIDTH_PATTERN.sub("", source)
    return sum(
        1 if character in "mMW" else 0.8 if character.isupper() or character in "w%&#@+=<>" else 0.5
        for character in characters
    )


def _build_accented_latex_letter(letter: str, accent: str) -> Glyph:
    if letter in GREEK_LETTERS and accent in GREEK_ACCENTS:
        return Glyph(f"\\{GREEK_ACCENTS[accent]}{{{MATH_GLYPHS[letter]}}}", is_math=True)
    if letter.isalpha() and letter in TEXT_GLYPHS:
        if accent in ACCENTS_ABOVE:
            dotless = r"\i" if letter == "i" else TEXT_GLYPHS[letter]
            return Glyph(f"\\{ACCENTS_ABOVE[accent]}{{{dotless}}}")
        if accent in ACCENTS_BELOW:
            return Glyph(f"\\{ACCENTS_BELOW[accent]}{{{TEXT_GLYPHS[letter]}}}")
        if accent == OGONEK:
            return Glyph(T1_TEMPLATE.format(rf"\k{{{TEXT_GLYPHS[letter]}}}"))
    raise NoGlyphError


def _to_glyphs(character: str) -> list[Glyph]:
    """Convert one Unicode character and its accents to LaTeX glyphs. Raise NoGlyphError if pdflatex lacks them."""
    if character in TEXT_GLYPHS:
        return [Glyph(TEXT_GLYPHS[character])]
    if character in MATH_GLYPHS:
        return [Glyph(MATH_GLYPHS[character], is_math=True)]
    if len(character) > 1:
        return [_build_accented_latex_letter(character[0], character[1:])]
    decomposed = unicodedata.normalize("NFKD", character)  # such as °C for ℃, and 3 for ³
    if decomposed == character:
        raise NoGlyphError
    kind = unicodedata.decomposition(character).partition(" ")[0]
    if script := {"<super>": "^", "<sub>": "_"}.get(kind):
        return [Glyph(f"{{}}{script}{{{_escape_unbroken_text(decomposed)}}}", is_math=True)]
    if kind == "<fraction>":
        decomposed = f" {decomposed}"  # or 1½ would read as 11/2
    return [glyph for part in GRAPHEME_PATTERN.findall(decomposed) for glyph in _to_glyphs(part)]


def _escape_unbroken_text(text: str) -> str:
    """Return `text` as math-mode LaTeX with no line break points."""
    graphemes = GRAPHEME_PATTERN.findall(unicodedata.normalize("NFD", text))
    text_glyphs = [glyph for grapheme in graphemes for glyph in _to_glyphs(grapheme)]
    runs = []
    for is_math, run in groupby(text_glyphs, lambda glyph: glyph.is_math):
        source = "".join(glyph.source for glyph in run)
        escaped = re.sub("-(?=-)", "-{}", source)
        runs.append(source if is_math else rf"\text{{{escaped}}}")
    return "".join(runs)


def _escape_latex_text(text: str) -> str:
    """Return `text` as math-mode LaTeX, with line break points if it is wider than `MAX_UNBROKEN_WIDTH`."""
    text = " ".join(text.split())
    if _fits_on_one_line(unbroken := _escape_unbroken_text(text)):
        return unbroken
    chunks = textwrap.wrap(text, MAX_UNBROKEN_WIDTH, drop_whitespace=False)
    return FALLBACK_BREAK.join(map(_escape_unbroken_text, chunks))


def _escape_latex_name(name: str) -> str:
    """Return a variable's `name` as LaTeX. A name such as f_c gets a subscript, and a numeric name gets quotes."""
    if match := re.fullmatch(r"([^\W\d_])_([^\W_]{1,8})( \(.*\))?", name):
        letter, subscript, unit = match.groups()
        symbol = f"{{{_escape_latex_text(letter)}}}_{{{_escape_latex_text(subscript)}}}"
        return rf"{symbol}\ {_escape_latex_text(unit)}" if unit else symbol
    return _quote_in_latex(_escape_latex_text(name)) if re.fullmatch(r"[-+\d., ]+", name) else _escape_latex_text(name)


def _quote_in_latex(source: str) -> str:
    return rf"\text{{``}}{source}\text{{''}}"


class LatexSymbolTable:
    """Maps names, categories or units to LaTeX. Unprintable or ambiguous text gets a numbered placeholder."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.sources: dict[str, str] = {}
        self.placeholders: dict[str, str] = {}

    def __getitem__(self, text: str) -> str:
        """Return the cached LaTeX for a text, or a numbered placeholder if it is unprintable or ambiguous."""
        if text not in self.sources:
            self.sources[text] = self._find_unique_source(text) or self._add_numbered_placeholder(text)
        return self.sources[text]

    def _find_unique_source(self, text: str) -> str | None:
        """Return the LaTeX for `text`, or None if it cannot be typeset or another entry looks the same."""
        try:
            source = _escape_latex_name(text) if self.kind == "name" else _escape_latex_text(text)
        except NoGlyphError:
            return None
        return None if source in self.sources.values() else source

    def _add_numbered_placeholder(self, text: str) -> str:
        self.placeholders[text] = rf"\langle\text{{{self.kind} {len(self.placeholders) + 1}}}\rangle"
        return self.placeholders[text]

    def format_legend(self) -> list[str]:
        """Return LaTeX legend lines that give the Unicode code points of each text replaced by a placeholder."""
        lines = []
        for text, source in self.placeholders.items():
            code_points = " ".join(f"U+{ord(character):04X}" for character in text)
            lines.append(f"${source}$ stands for {code_points}. % {' '.join(text.split())}")
        return lines


def _fits_on_one_line(source: str) -> bool:
    return _estimate_width(source) <= MAX_UNBROKEN_WIDTH


def _format_line_break(penalty: int) -> str:
    """Return a LaTeX `penalty` command that allows a line break between two terms."""
    return f"\n  \\penalty{min(penalty, MAX_BREAK_PENALTY)} "


def _wrap_in_delimiters(source: str, opening: str, closing: str) -> str:
    """Wrap LaTeX in auto-sized brackets or, if it is too wide, in fixed-size ones that allow line breaks."""
    if _fits_on_one_line(source):
        return rf"\left{opening}{_remove_term_breaks(source)}\right{closing}"
    size = r"\Big" if r"\frac" in source else r"\big"
    penalized = TERM_BREAK_PATTERN.sub(lambda match: _format_line_break(int(match[1]) + PENALTY_PER_BRACKET), source)
    return f"{size}l{opening}{FALLBACK_BREAK}{penalized}{size}r{closing}"


def _remove_term_breaks(source: str) -> str:
    """Strip the line break penalties from LaTeX source, since they have no effect in an unbreakable group."""
    return TERM_BREAK_PATTERN.sub(" ", source)


class LatexFormatter(notation.ExpressionFormatter):
    """Formats trees over `names` as LaTeX. A condition is an Iverson bracket: 1 where it holds and 0 elsewhere."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names, self.categories, self.units = map(LatexSymbolTable, ("name", "category", "unit"))
        super().__init__({name: self.names[name] for name in names})

    def format_node(self, node: Node) -> str:
        text = super().format_node(node)
        return _wrap_in_delimiters(text, "[", "]") if is_condition(node) else text

    def get_precedence(self, node: Node) -> int:
        match node:
            case _ if is_condition(node):
                return PREC_ATOM
            case Number(value) if "e" in format_float(value):
                return min(super().get_precedence(node), PREC_POWER)
            case Name(name) if not (name.isidentifier() or name in self.names.placeholders):
                # `w/c` reads as an operation, but `cement (kg/m3)` does not.
                return PREC_SUM if re.search(r"[-+*/^<>=,|×·−–]", re.sub(r"\(.*?\)", "", name)) else PREC_POWER
        return super().get_precedence(node)

    def parenthesize(self, text: str) -> str:
        return _wrap_in_delimiters(text, "(", ")")

    def format_number(self, value: float) -> str:
        mantissa, _, exponent = format_float(value).partition("e")
        return rf"{{{mantissa} \times 10^{{{int(exponent)}}}}}" if exponent else mantissa

    def format_text(self, text: str) -> str:
        """Format a string literal, which names a category, as quoted LaTeX text."""
        return _quote_in_latex(self.categories[text])

    def format_operator(self, operator: str) -> str:
        if operator in ("+", "-"):
            return f"{_format_line_break(0)}{operator} "
        return f" {LATEX_OPERATORS.get(operator, operator)} "

    def format_power(self, base: Node, exponent: Node) -> str:
        base_text, exponent_text = self.format_node(base), self.format_node(exponent)
        if _estimate_width(exponent_text) > MAX_EXPONENT_WIDTH and not _fits_on_one_line(base_text + exponent_text):
            return self._format_function_with_arguments("pow", [base_text, exponent_text])
        if isinstance(base, Call) or self.get_precedence(base) < PREC_ATOM:
            base_text = self.parenthesize(base_text)
        return f"{base_text}^{{{_remove_term_breaks(exponent_text)}}}"

    def format_call(self, function: str, operands: tuple[Node, ...]) -> str:
        return self._format_function_with_arguments(function, [self.format_node(operand) for operand in operands])

    def _format_function_with_arguments(self, function: str, operands: list[str]) -> str:
        arguments = ", ".join(operands)
        if function == "sqrt" and _fits_on_one_line(arguments):
            return rf"\sqrt{{{_remove_term_breaks(arguments)}}}"
        if function == "sqrt":
            return self.parenthesize(arguments) + "^{1/2}"
        if function == "abs":
            return _wrap_in_delimiters(arguments, "|", "|")
        if not _fits_on_one_line(arguments):
            arguments = f", {FALLBACK_BREAK}".join(operands)
        return LATEX_FUNCTIONS.get(function, "\\" + function) + self.parenthesize(arguments)

    def format_chain(self, node: Chain) -> str:
        """Format a sum or a product as LaTeX, writing division as a fraction if it is narrow enough."""
        if "/" not in node.operators:
            return super().format_chain(node)
        factors = list(zip(("*", *node.operators), node.operands, strict=True))
        dividend = build_product(*(operand for sign, operand in factors if sign == "*"))
        divisor = build_product(*(operand for sign, operand in factors if sign == "/"))
        numerator, denominator = self.format_node(dividend), self.format_node(divisor)
        if _fits_on_one_line(numerator) and _fits_on_one_line(denominator):
            return rf"\frac{{{_remove_term_breaks(numerator)}}}{{{_remove_term_breaks(denominator)}}}"
        numerator = numerator if self.get_precedence(dividend) >= PREC_NEGATIVE else self.parenthesize(numerator)
        denominator = denominator if self.get_precedence(divisor) >= PREC_POWER else self.parenthesize(denominator)
        return rf"{numerator} \mathbin{{\big/}} {denominator}"

    def format_label(self, name: str, unit: str | None) -> str:
        """Return a variable's name and unit as inline LaTeX math, for use in running text."""
        return f"${self.symbols[name]}$" + (f" (${self.units[unit]}$)" if unit else "")

    def format_block(self, lines: Mapping[str, Node], notes: Sequence[str]) -> str:
        """Return a left-aligned LaTeX block of `name = expression` equations, followed by notes and a legend."""
        block = [r"\begin{flushleft} % needs \usepackage{amsmath}", r"{\openup\jot"]
        for name, node in lines.items():
            equation = rf"$\displaystyle {self.symbols[name]} = {self.format_node(node)}$"
            block.append(rf"{HANGING_INDENT}{equation}\par\smallskip")
        legend = [*self.names.format_legend(), *self.categories.format_legend(), *self.units.format_legend()]
        block += [r"}\small", *(f"{HANGING_INDENT}{note}\n\\par" for note in [*notes, *legend])]
        return "\n".join([*block, "\\end{flushleft}\n"])
