"""Role signals from the words and unit of a column's header. An unrecognized word gives no signal."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from matdesign.data.output_types import FRESH_PROPERTY_PATTERN
from matdesign.data.roles.profile import ColumnHeading, ColumnProfile, RoleSignal, Weight
from matdesign.data.similarity import STATISTIC_WORDS
from matdesign.materials.kinds import MATERIAL_KINDS
from matdesign.utils.units import fold_text

# The two escapes are sigma and rho.
OUTPUT_NAME_PATTERN = re.compile(
    r"\b(strengths?|compressive|tensile|flexural|porosity|permeability|density|modulus|shrinkage|absorption|toughness"
    r"|\w+(ivity|ility)|resistance|résistance|resist[eê]ncia|infiltration|penetration|loss|optimum|voids|failure"
    r"|unit weight|ucs|cbr|cs|f ?c|fck|fcu|fcm|upv|omc|mdd|\u03c3|\u03c1)\b|festig|rohdichte|强度"
)
# "Design porosity", "fineness modulus" and "aggregate absorption" are known before casting.
INPUT_QUALIFIER_PATTERN = re.compile(
    r"\b(design|nominal|fineness|grade|class|untreated|entrain\w+|aggregates?|agg|[nr][cf]a|activator|silicate|agent)\b"
    r"|\bparent\b|\bof \w{1,3}$"
)
WEAK_QUALIFIER_PATTERN = re.compile(r"\b(target|sand|cement|fib(er|re)|silica|reducer)\b")
OUTPUT_UNIT_PATTERN = re.compile(r"[mgk] ?pa|[pk]si|k?n|n/mm2|kgf?/cm2|m?pa[ .·*]?s|[ckm]?m2?/s|coulombs?|g/cm3|j")
AMOUNT_UNIT_PATTERN = re.compile(r"(kg|l) ?/ ?(m3|m\^3|cum)|lbs?/(yd3|cy)|pcy|oz/cwt.*|(wt|vol)\.? ?%|% (of|by) .*")

INGREDIENT_REGEX_BY_KIND = "|".join(kind.header_pattern for kind in MATERIAL_KINDS.values())
OTHER_INGREDIENT_REGEX = (
    r"binder|cementitious|clinker|scm|aggregates?|agg|r?fa|lime|clay|silt|bentonite|gypsum|bitumen|asphalt|polymer"
    r"|additives?|glass|rubber|foam|activator|silicate|alkali|na ?oh|koh"
    r"|[a-z]{1,2} ?2? ?(si ?)?o( [23])?(?<!\bno)(?<!\bto)"
)
PROCESS_REGEX = r"curing|cure|mixing|compaction|molarity|dosage|dose|replacement|substitution"
AMOUNT_WORD_REGEX = (
    r"content|amount|quantity|ratio|fraction|share|level|percent(age)?|mass|weight|volume|concentration|size|type"
    r"|source|method|temp(erature)?|degrees?|celsius|time|total|extra|added|natural|max(imum)?|mean|of|to|in|kg|m|\w|\d+"
)
INPUT_NAME_REGEX = "|".join([INGREDIENT_REGEX_BY_KIND, OTHER_INGREDIENT_REGEX, PROCESS_REGEX])
INGREDIENT_PATTERN = re.compile(rf"\b({INGREDIENT_REGEX_BY_KIND}|{OTHER_INGREDIENT_REGEX})\b")
INPUT_NAME_PATTERN = re.compile(rf"\b({INPUT_NAME_REGEX})\b")
INPUT_SUFFIX_PATTERN = re.compile(rf"\b({INPUT_NAME_REGEX})( ({AMOUNT_WORD_REGEX}))*$")
AMOUNT_WORD_PATTERN = re.compile(rf"\b({AMOUNT_WORD_REGEX})\b")
CONDITION_SUFFIX_PATTERN = re.compile(
    rf"\b(temp(eratures?)?|humidity|cycles|condition|regime|type|size|ratio|days)( ({AMOUNT_WORD_REGEX}))*$"
)
AGE_WORD_PATTERN = re.compile(r"\b(age|ages|edad|idade|âge|alter|prüfalter|umur)\b|龄期")
RATIO_PATTERN = re.compile(r"[^/:]+[/:][^/:]+")
LETTER_RATIO_PATTERN = re.compile(r"[wsal] ?[/:_]? ?(c|b|cm|p)( ratio)?|[sl] ?[/:] ?[as]|a b ratio", re.IGNORECASE)

DISPERSION_WORDS = frozenset(
    {"sd", "std", "stdev", "stddev", "dev", "deviation", "cv", "cov", "err", "error", "se", "sem"}
)
COMPUTED_NAME_PATTERN = re.compile(r"\b(costs?|price|gwp|ghg|e? ?co 2|embodied|footprint|emissions?|carbon dioxide)\b")
ID_NAME_PATTERN = re.compile(
    r"((mix|mixture|sample|specimen|batch|test|trial|run|serial|row|exp|experiment|sr|id|rep|replicate) ?)"
    r"(no|nr|num|number|name|code|label|order|designation)?|sl? ?no|num|name|code|label|order|index|ordinal|fold"
    r"|(.* )?(id|idx|no|nr|number|dates?|year|notes?|comments?|remarks?)|(date|year|id|idx) .*|unnamed \d+|"
)
# What Minitab, JMP and Design-Expert add to a design.
DESIGN_METADATA_PATTERN = re.compile(
    r"std( order)?|stdorder|runorder|pt ?type|center ?pt|blocks?|pattern|whole plots?|(space|build|point) type|select"
    r"|(fits|resi|sres|tres|coef|effe)( ?\d+)?|(.* )?(pred|predicted|prediction|fitted)( .*)?|residuals?( y)?"
)
PREDICTION_NAME_PATTERN = re.compile(r"\b(pred|predicted|prediction|fitted|residuals?|formula)\b")
COUNT_NAME_PATTERN = re.compile(
    r"((n|no|number) |((n|no|number) )?of )(measurements|specimens|samples|replicates|tests)|(.* )?count"
)
STUDY_REGEX = r"(references?|refs?|stud(y|ies)|authors?|papers?|doi|citations?|publications?|articles?|lab|laboratory)"
STUDY_NAME_PATTERN = re.compile(
    rf"((data|source|literature|first) )*{STUDY_REGEX}( ({STUDY_REGEX}|id|no|nr|number|name|code|title|and|year))*"
)
CITATION_PATTERN = re.compile(r"\bet al\b|doi\.org|^\[\d+\]$|[^\W\d]{2} \((19|20)\d\d\)")
MIN_STUDY_COUNT = 3


def is_study_column(column: ColumnProfile, mix_count: int) -> bool:
    """Return whether `column` identifies the study that each of `mix_count` mixes came from, as in a compiled table."""
    is_named = STUDY_NAME_PATTERN.fullmatch(column.heading.normalized)
    is_study = is_named or any(map(CITATION_PATTERN.search, column.categories or ()))
    return bool(is_study) and MIN_STUDY_COUNT <= column.n_distinct <= mix_count / 2


def _has_property_word(name: str) -> bool:
    """Return whether a column name mentions a measurable property, such as strength, density or slump."""
    return bool(OUTPUT_NAME_PATTERN.search(name) or FRESH_PROPERTY_PATTERN.search(name))


def has_output_name(heading: ColumnHeading) -> bool:
    """Return whether `heading` names a tested property, and has no qualifier such as "design" or "aggregate"."""
    name = heading.normalized
    is_qualified = INPUT_QUALIFIER_PATTERN.search(name) or WEAK_QUALIFIER_PATTERN.search(name)
    return _has_property_word(name) and not (name.endswith(" age") or is_qualified)


def has_input_name(heading: ColumnHeading) -> bool:
    """Return whether every word of `heading` fits an input: "water content" does, and "water uptake" does not."""
    if LETTER_RATIO_PATTERN.fullmatch(heading.title):
        return True
    remainder, n_matches = INPUT_NAME_PATTERN.subn(" ", heading.normalized)
    return n_matches > 0 and not AMOUNT_WORD_PATTERN.sub("", remainder).strip()


@lru_cache(maxsize=1024)
def has_ingredient_name(heading: ColumnHeading) -> bool:
    """Return whether `heading` is an input name that includes an ingredient, or a ratio such as w/c."""
    is_named = INGREDIENT_PATTERN.search(heading.normalized) or LETTER_RATIO_PATTERN.fullmatch(heading.title)
    return bool(is_named) and has_input_name(heading)


def get_name_signal(heading: ColumnHeading) -> RoleSignal | None:
    """Return weighted evidence, from the words of a header, that the column is an input or an output, or None."""
    name = heading.normalized
    if has_input_name(heading):
        return RoleSignal(Weight.STRONG, "it is named like something that the lab sets")
    if has_output_name(heading):
        # A short name is ambiguous: FC is a strength, or a content of fines.
        weight = Weight.DECISIVE if len(name) <= 2 else Weight.STRONG + Weight.WEAK
        return RoleSignal(-weight, "it is named like a test result")
    if _has_property_word(name):
        signal = RoleSignal(Weight.WEAK, "it is named like something that is known before casting")
        return signal if INPUT_QUALIFIER_PATTERN.search(name) else None
    if INPUT_SUFFIX_PATTERN.search(name) and "of" not in heading.words:  # not "depth of water"
        return RoleSignal(Weight.DECISIVE, "its name ends in an ingredient")
    if RATIO_PATTERN.fullmatch(heading.title):
        return RoleSignal(Weight.MODERATE, "it is named like a ratio")
    if CONDITION_SUFFIX_PATTERN.search(name) or AGE_WORD_PATTERN.search(name) or INPUT_NAME_PATTERN.search(name):
        return RoleSignal(Weight.WEAK, "its name holds an ingredient or a condition")
    if STATISTIC_WORDS.intersection(heading.words):
        return RoleSignal(-Weight.MODERATE, "it is named like a mean of specimens")
    return None


def get_unit_signal(heading: ColumnHeading) -> RoleSignal | None:
    """Return evidence that a column is an output (a unit such as MPa) or an input (such as kg/m3), or None."""
    unit = fold_text(heading.unit or "")
    if OUTPUT_UNIT_PATTERN.fullmatch(unit):
        return RoleSignal(-Weight.MODERATE, f"it is in {heading.unit}")
    if AMOUNT_UNIT_PATTERN.fullmatch(unit) and not _has_property_word(heading.normalized):
        return RoleSignal(Weight.MODERATE, f"it is in {heading.unit}")
    return None


def iter_header_signals(heading: ColumnHeading) -> Iterator[RoleSignal]:
    """Yield input-or-output evidence from a column's name, any test age in it, and a title above it like "Inputs"."""
    if signal := get_name_signal(heading):
        yield signal
    if heading.days is not None:
        yield RoleSignal(-Weight.DECISIVE, "its header gives an age at test")
    if heading.banner == "set":
        yield RoleSignal(Weight.OVERRIDE, "it stands under a banner of inputs")
    elif heading.banner == "result":
        yield RoleSignal(-2 * Weight.OVERRIDE, "it stands under a banner of outputs")


def is_possible_amount(heading: ColumnHeading) -> bool:
    """Return whether a header may name an ingredient amount, where a dash means 0, not a condition or a result."""
    name = heading.normalized
    is_condition = re.search(r"\b(temp|humid|curing|cure|time)", name) or AGE_WORD_PATTERN.search(name)
    return not is_condition and not OUTPUT_NAME_PATTERN.search(name)


def has_dispersion_name(heading: ColumnHeading) -> bool:
    """Return whether a column header names a measure of scatter, such as SD, CV, error or ±."""
    return bool(DISPERSION_WORDS.intersection(heading.words)) or "±" in heading.text


def get_quantity_words(heading: ColumnHeading) -> tuple[str, ...]:
    """Return the words of a column header that name its quantity, dropping statistics such as "mean" or "SD"."""
    return tuple(word for word in heading.words if word not in STATISTIC_WORDS | DISPERSION_WORDS | {"standard", "st"})


def get_dispersion_signal(heading: ColumnHeading, headings: Sequence[ColumnHeading]) -> RoleSignal | None:
    """Return evidence that a column is an output if another column holds its scatter or predicted value, or None."""
    next_headings = [after for before, after in pairwise(headings) if before == heading][:1]
    for other in filter(has_dispersion_name, headings):
        words = get_quantity_words(other)
        if words == get_quantity_words(heading) or (other in next_headings and not words):
            return RoleSignal(-Weight.STRONG, f'it has its scatter under "{other.text}"')
    for other in headings if heading.words else ():
        if PREDICTION_NAME_PATTERN.sub("", other.normalized).strip() == heading.normalized != other.normalized:
            return RoleSignal(-Weight.STRONG, f'it is predicted under "{other.text}"')
    return None


def has_id_name(heading: ColumnHeading) -> bool:
    """Return whether a column header names an id, a date or a note, with no age, unit or input/output title."""
    is_plain = heading.days is None and not (heading.banner or heading.unit)
    return is_plain and bool(ID_NAME_PATTERN.fullmatch(heading.normalized))


def describe_metadata_column(heading: ColumnHeading) -> str | None:
    """Return why `heading` names metadata, such as an id or a statistic, or None if it does not."""
    if DESIGN_METADATA_PATTERN.fullmatch(heading.normalized):
        return "it is the bookkeeping of a design or of a fit"
    if has_id_name(heading):
        return "it looks like an id, a date or a note"
    if has_dispersion_name(heading) or COUNT_NAME_PATTERN.fullmatch(heading.normalized):
        return "it looks like a statistic of the specimens"
    return None


def has_computed_name(heading: ColumnHeading) -> bool:
    """Return whether `heading` names a cost or an emission. "CO2 curing" and "CO2 uptake" do not."""
    is_carbonation = re.search(r"curing|concentration|pressure|uptake", heading.normalized)
    return bool(COMPUTED_NAME_PATTERN.search(heading.normalized)) and not is_carbonation
