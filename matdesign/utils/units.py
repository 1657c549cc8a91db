"""Parsing and conversion of units as labs spell them. An unrecognized unit is only a label.

Pint receives only expressions assembled from `CASE_SENSITIVE_SYMBOLS`, `UNIT_SPELLINGS` and bounded numbers. Given raw
text, it would read "pct" as a picocarat and evaluate 9**9**9. Parsing a unit does not import Pint.
"""

import re
import unicodedata
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple, SupportsFloat

if TYPE_CHECKING:
    from pint import UnitRegistry

MAX_UNIT_LENGTH = 60
# Matched in this letter case only, before `UNIT_SPELLINGS`.
CASE_SENSITIVE_SYMBOLS = frozenset(
    {"mPa", "hPa", "mN", "MN", "daN", "mg", "Mg", "μg", "μL", "nm", "ms", "J", "kJ", "MJ", "Ω", "kΩ"}
)
# Each of Pint's symbols, and its spellings in any letter case. No lab means megalitres by ML, or megametres by Mm.
UNIT_SPELLINGS = {
    "kg": "kg kgs kilogram kilograms",
    "g": "g gm gms gram grams",
    "milligram": "milligram milligrams",
    "t": "t tonne tonnes",
    "short_ton": "shortton",
    "lb": "lb lbs pound pounds",
    "oz": "oz ounce ounces",
    "cwt": "cwt",
    "km": "km",
    "m": "m meter meters metre metres",
    "dm": "dm",
    "cm": "cm",
    "mm": "mm",
    "μm": "μm um micron microns",
    "inch": "in inch inches",
    "ft": "ft foot feet",
    "yd": "yd yds yard yards",
    "L": "l lt lts ltr ltrs liter liters litre litres",
    "mL": "ml cc milliliter milliliters millilitre millilitres",
    "gal": "gal gals gallon gallons",
    "floz": "floz",
    "Pa": "pa",
    "kPa": "kpa",
    "MPa": "mpa",
    "GPa": "gpa",
    "bar": "bar",
    "psi": "psi",
    "ksi": "ksi",
    "N": "n",
    "kN": "kn",
    "kgf": "kgf",
    "lbf": "lbf",
    "kip": "kip kips",
    "cP": "cp cps centipoise",
    "poise": "poise",
    "ohm": "ohm",
    "kiloohm": "kohm",
    "s": "s sec secs second seconds",
    "min": "min mins minute minutes",
    "h": "h hr hrs hour hours",
    "day": "d day days",
    "week": "wk wks week weeks",
    "percent": "% pct percent",
    "permille": "‰",
    "ppm": "ppm",
}
SYMBOL_BY_SPELLING = {word: symbol for symbol, words in UNIT_SPELLINGS.items() for word in words.split()}
CUSTOMARY_SYMBOLS = frozenset({"lb", "yd", "ft", "gal", "oz", "floz", "psi", "ksi", "lbf", "kip"})
LENGTH_WORD = r"(mm|cm|m|met(?:er|re)s?|in|inch(?:es)?|yds?|yards?|ft|foot|feet)\b"
# Spellings of several words or of compound units, applied in this order and in any letter case.
PHRASE_REWRITES = {
    r"_": " ",
    r"\bper ?cent\b": "%",
    r"\bper\b": "/",
    r"\bfl(uid)?\.? ?(oz|ounces?)\b": "floz",
    r"\bshort tons?\b": "shortton",
    r"\bpcy\b": "lb/yd3",
    r"\bpcf\b": "lb/ft3",
    r"\bpsf\b": "lbf/ft2",
    r"\bksf\b": "kip/ft2",
    r"\bcy\b": "yd3",
    r"\b(cf|cft)\b": "ft3",
    rf"\b(?:cubic |cu\.? ?){LENGTH_WORD}": r"\g<1>3",
    rf"\b(?:square |sq\.? ?){LENGTH_WORD}": r"\g<1>2",
    r"^(kg|lb)s? ?/ ?(cm|in)\^?2$": r"\1f/\2^2",
    r'^"$': "in",
    r"^(kgs?|g|lbs?|m?l|gal|oz|floz) (c?m\^?3|yd\^?3|ft\^?3|cwt|100 ?kg)\b": r"\1/\2",
    r"^kgm3$": "kg/m3",
    r"^(?-i:mpa|MPA)[ .·*]?s$": "mPa s",  # a viscosity; all-lower or all-upper case cannot tell milli from mega
    r"^(m?Pa)s$": r"\1 s",
}
SUPERSCRIPT = re.compile("[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
POWER_OF_TEN = r"10\^[({]?(?P<exponent>[-+]?[0-2]?[0-9])[)}]?|1(?:\.0)?[eE](?P<e_exponent>[-+]?[0-2]?[0-9])"
# 1,000 and 1.000 match neither alternative: each has two readings.
DECIMAL_PATTERN = r"(?P<decimal>0[.,][0-9]{0,5}[1-9]|[1-9][0-9]{0,6}(?:[.,][0-9]{1,2})?)"
MULTIPLIER_PATTERN = re.compile(rf"(?:[x×*] ?(?=10|1[eE]))?(?:{POWER_OF_TEN}|{DECIMAL_PATTERN})(?![0-9.,^])[ ·*×]*")
FACTOR_PATTERN = re.compile(r"(?P<word>[^\W\d]+|[%‰])(?:\^?(?P<power>-?[1-4]))?(?![0-9])(?:\.? ?[·*] ?|\.? ?)")
ENCLOSED_PATTERN = re.compile(r"\(([^()]*)\)|\[([^\[\]]*)\]")
# The formats of cells such as 3:45, by the unit of their first field.
TIME_FORMATS = {
    "h": re.compile(r"(?<![a-z])(hh?|hrs?|hours?) ?: ?(mm?|mins?|minutes?)( ?: ?(ss?|secs?))?(?![a-z])", re.I),
    "min": re.compile(r"(?<![a-z])(mm?|mins?|minutes?) ?: ?(ss?|secs?|seconds?)(?![a-z])", re.I),
}
BRACKETED_UNIT = re.compile(r"[(\[]([^()\[\]]+)[)\]]\s*$")
UNIT_SUFFIX = re.compile(r"[_ ,]((?:kg|lbs?|l|gal|oz)[_/](?:m3|m³|yd3|yd³|cy|cwt)|pcy|mpa|psi|ksi|mm|pct|%)$", re.I)
HEADER_MULTIPLIER = re.compile(
    r"(?<![^\W_])(?:[x×*] ?)?(?:10(?:\^|\*\*|[⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹])|1e[-+]?[0-9]|1(?:,?000)+(?=\)|[ _](?:psi|kg|lb))"
    r"|million|thousand)|(?<![0-9])(?<![0-9] )(?:(?<![a-z])x|[×*]) ?10(?:0+(?![0-9]| ?[x×]| ?mm)|-[0-9])",
    re.I,
)
QUANTITY_PATTERN = re.compile(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*(\S.*)?", re.DOTALL)
MIN_CASE_ERROR_RATIO = 0.999e6  # at this ratio, swapping milli and mega brings two units 1,000 times closer


def round_significant(value: SupportsFloat, digit_count: int) -> float:
    """Return the float nearest to `value` rounded to `digit_count` significant decimal digits."""
    return float(f"{float(value):.{digit_count}g}")


class Unit(NamedTuple):
    """A unit as Pint expressions: mL/100 kg has the numerator `mL**1` and the denominator `100.0*kg**1`."""

    numerator: str
    denominator: str
    symbols: frozenset[str]


def fold_text(text: str) -> str:
    """Return `text` normalized for comparison: NFKC, case-folded, with ASCII minus signs and single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").casefold().split())


def normalize_typography(text: str) -> str:
    """Normalize Unicode exponents, dashes, dots and spaces, keeping case. NFKC alone would turn 10⁶ into 106."""
    text = unicodedata.normalize("NFKC", SUPERSCRIPT.sub(r"^\g<0>", text)).replace("**", "^")
    return " ".join(re.sub("[⋅∙•]", "·", re.sub("[−–]", "-", text)).split())


def _strip_brackets(text: str) -> str:
    """Return `text` without the brackets that enclose all of it."""
    match = ENCLOSED_PATTERN.fullmatch(text.strip())
    return (match[0][1:-1] if match else text).strip()


def _translate_product(text: str) -> list[str] | None:
    """Translate unit text with no slash, such as "42.5 kg", to factors for Pint; None if a part of it is unknown."""
    factors, position = [], 0
    if match := MULTIPLIER_PATTERN.match(text):
        number = (match["decimal"] or f"1e{match['exponent'] or match['e_exponent']}").replace(",", ".")
        factors, position = [repr(float(number))], match.end()
    while match := FACTOR_PATTERN.match(text, position):
        word = match["word"]
        symbol = word if word in CASE_SENSITIVE_SYMBOLS else SYMBOL_BY_SPELLING.get(word.casefold())
        if symbol is None:
            return None
        factors.append(f"{symbol}**{match['power'] or 1}")
        position = match.end()
    return factors if factors and position == len(text) else None


@lru_cache(maxsize=1024)
def parse_unit(text: str) -> Unit | None:
    """Return the unit that all of `text` spells, or None. Everything after a slash divides, as in mL/100 kg."""
    if len(text) > MAX_UNIT_LENGTH:
        return None
    text = resolve_time_format(_strip_brackets(normalize_typography(text)))
    for phrase, replacement in PHRASE_REWRITES.items():
        text = re.sub(phrase, replacement, text, flags=re.IGNORECASE)
    products = [_translate_product(_strip_brackets(part)) or [] for part in text.split("/")]
    symbols = frozenset(term.partition("**")[0] for product in products for term in product if "**" in term)
    # A product ends in a unit: "mm/2" is none, and only the 1 of "1/s" may stand alone.
    if not symbols or not all(product and "**" in product[-1] for product in products[products[0] == ["1.0"] :]):
        return None
    numerator = [term for term in products[0] if "**-" not in term]
    denominator = [term.replace("**-", "**") for term in products[0] if "**-" in term]
    denominator += [term for product in products[1:] for term in product]
    return Unit("*".join(numerator) or "1.0", "*".join(denominator) or "1.0", symbols)


def resolve_time_format(unit: str) -> str:
    """Return "h" for a format such as h:mm, "min" for one such as min:s, and any other `unit` unchanged."""
    return next((name for name, pattern in TIME_FORMATS.items() if pattern.fullmatch(unit)), unit)


@cache
def _load_unit_registry() -> "UnitRegistry[float]":
    from pint import UnitRegistry  # takes half a second, and most specs convert nothing

    return UnitRegistry()


@lru_cache(maxsize=1024)
def find_unit_factor(source_unit: str, target_unit: str) -> float | None:
    """Return the factor that converts a value from the first unit to the second; None if there is none."""
    source, target = parse_unit(source_unit), parse_unit(target_unit)
    if source is None or target is None:
        return None
    if source == target:
        return 1.0
    registry = _load_unit_registry()
    if registry(f"({source.numerator}) / ({source.denominator})").dimensionless:
        # Pint would equate L/m3 with g/kg, which only a density relates. Per cent may be either.
        dimensions = {registry.Quantity(registry(unit.numerator)).dimensionality for unit in (source, target)}
        if len(dimensions) > 1 and all(dimensions):
            return None
    return reduce_unit_product({source_unit: 1, target_unit: -1})


def reduce_unit_product(exponents: Mapping[str, float]) -> float | None:
    """Return the number that a product of units, each to its exponent, equals; None unless their dimensions cancel."""
    registry = _load_unit_registry()
    product = registry.Quantity(1.0)
    for text, exponent in exponents.items():
        if (unit := parse_unit(text)) is None:
            return None
        product = product * registry(f"({unit.numerator}) / ({unit.denominator})") ** exponent
    # Rounded, so that N/mm2 is exactly 1 MPa.
    return round_significant(product.m_as(""), 15) if product.dimensionless else None


def get_unit_factor(source_unit: str, target_unit: str) -> float:
    """Return the conversion factor from the first unit to the second, which must be convertible."""
    scale = find_unit_factor(source_unit, target_unit)
    assert scale is not None, (source_unit, target_unit)
    return scale


def find_case_error(source: str, target: str) -> str | None:
    """Return whichever unit probably has milli typed for mega or the reverse, as mPa does beside MPa or psi."""
    scale = find_unit_factor(source, target)
    if scale is None or max(scale, 1 / scale) < MIN_CASE_ERROR_RATIO:
        return None
    smaller, larger = (source, target) if scale < 1 else (target, source)
    if get_unit_symbols(smaller) & {"mPa", "mN", "mg"} and get_unit_symbols(smaller) != {"mPa", "s"}:
        return smaller
    return larger if get_unit_symbols(larger) == {"MPa", "s"} else None


def get_unit_symbols(text: str | None) -> frozenset[str]:
    """Return the Pint symbols in the unit `text`, such as kg and m for "kg/m3"; empty if it is not recognized."""
    unit = parse_unit(text or "")
    return unit.symbols if unit else frozenset()


def is_stress_unit(unit: str | None) -> bool:
    """Return whether `unit` can be converted to MPa."""
    return unit is not None and find_unit_factor(unit, "MPa") is not None


def is_customary_unit(unit: str | None) -> bool:
    """Return whether `unit` includes the pounds, yards or psi that US labs use."""
    return bool(get_unit_symbols(unit) & CUSTOMARY_SYMBOLS)


def is_quantity(text: str) -> bool:
    """Return whether `text` from a header is a size or an age, such as "20 mm", as opposed to the unit "10^6 psi"."""
    return bool(re.match(r"(?!1/[^\W\d])[0-9]", text)) and not HEADER_MULTIPLIER.match(text)


def format_unit_label(name: str, unit: str | None) -> str:
    """Return "name (unit)", or `name` alone if there is no unit."""
    return f"{name} ({resolve_time_format(unit)})" if unit else name


def extract_header_unit(header: str) -> str | None:
    """Return the text in the last brackets of `header`, or an ending such as `_psi`. It may turn out to be no unit.

    The text starts at any multiplier before it, so that "modulus 10^6 psi" is never in psi.
    """
    match = BRACKETED_UNIT.search(header) or UNIT_SUFFIX.search(header)
    if match is None:
        return None
    multiplier = HEADER_MULTIPLIER.search(header)
    if multiplier and multiplier.start() < match.start(1) - 1:
        return header[multiplier.start() :].strip()
    return match[1].strip()


def split_quantity(quantity: float | str) -> tuple[float, str | None] | None:
    """Split a quantity such as "30 L" into its number and its unit; None if it starts with no number."""
    if not isinstance(quantity, str):
        return quantity, None
    match = QUANTITY_PATTERN.fullmatch(quantity)
    return (float(match[1]), match[2]) if match else None
