"""Tests of units in specs, material headers and limits."""

import re
import subprocess
import sys

import pytest

from matdesign import SpecError
from matdesign.config.load import load_spec
from matdesign.data.roles.profile import ColumnHeading
from matdesign.utils.units import (
    CASE_SENSITIVE_SYMBOLS,
    UNIT_SPELLINGS,
    extract_header_unit,
    find_unit_factor,
    parse_unit,
    reduce_unit_product,
)
from tests.materials.support import MATERIALS, MIX, get_sheet_column, make_batch_sheet

PA_PER_PSI = 6894.757293


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        *[(unit, "Pa", 1e6) for unit in ("MPa", "mpa", "MPA", "Mpa", "N/mm2", "N/mm²", "N/sq.mm", "MN/m^2", "[MPa]")],
        *[(unit, "Pa", 1e6 * PA_PER_PSI) for unit in ("10^6 psi", "×10⁶ psi", "x 10**6 psi", "1e6 psi", "10^3 ksi")],
        *[(unit, "m/s", 1e-6) for unit in ("1e-6 m/s", "10⁻⁶ m/s", "10^(-4) cm/s", "×10^−3 mm/s", "µm/s")],
        *[(unit, "Pa s", 1e-3) for unit in ("mPa·s", "mPa.s", "mPa*s", "mPas", "mpa.s", "cP", "cps")],
        *[(unit, "kg/m3", 1) for unit in ("KG/M3", "KG/CUM", "Kg/cu.m", "kg m⁻³", "kg.m-3", "kg_m3", "kg/(m3)", "g/L")],
        *[(unit, "kg/m3", 1000) for unit in ("Mg/m3", "g/cm3", "g/cc", "t/m³")],
        *[(unit, "mL/kg", 1 / 42.5) for unit in ("mL/42.5 kg", "ml per 42,5kg", "ML/(42.5 KG)")],
        ("mg/m3", "kg/m3", 1e-6),
        ("mPa", "Pa", 1e-3),
        ("mN", "N", 1e-3),
        ("MN", "N", 1e6),
        ("kN/m3", "N/L", 1),
        ("pcf", "kg/m3", 16.018463),
        ("Psi", "kpa", PA_PER_PSI / 1000),
        ("lb/in2", "psi", 1),
        ("kg/cm2", "MPa", 0.0980665),
        ("in.", "mm", 25.4),
        ("hrs", "Days", 1 / 24),
        ("lbs/cu yd", "kg/m3", 0.593276),
        ("50 kg", "kg", 50),
        ("1/s", "min^-1", 60),
        ("kΩ·cm", "ohm m", 10),
        ("L/m3", "%", 0.1),
        ("hh:mm", "min", 60),
        ("L/m3", "g/kg", None),
        ("mm", "MPa", None),
    ],
)
def test_conversion_factor(source, target, expected):
    assert find_unit_factor(source, target) == (expected and pytest.approx(expected, rel=1e-6))


@pytest.mark.parametrize(
    "text",
    [
        *("", "FA", "A", "mix", "cement", "no", "blows", "ton", "mn", "MG", "100", "1", "mm/2", "kg/", "m^33", "0 kg"),
        *("9**9**9", "10^9^9 m", "m^3^3", "1e999 m", "mL/1,000 kg", "mL/1.000 kg", "cm/s x 10^-3", "kg/(m/s)", "2 3 m"),
    ],
)
def test_unknown_or_ambiguous_text_is_not_a_unit(text):
    assert parse_unit(text) is None


def test_pint_defines_every_symbol():
    spellings = [
        *CASE_SENSITIVE_SYMBOLS,
        *(spelling for spellings in UNIT_SPELLINGS.values() for spelling in spellings.split()),
    ]
    assert all(reduce_unit_product({spelling: 0}) == 1 for spelling in spellings)


def test_metric_spec_does_not_import_pint():
    spec = {
        "inputs": {name: {"column": f"{name} (kg/m³)"} for name in MATERIALS},
        "outputs": {"strength": {"unit": "MPa"}},
        "materials": MATERIALS,
        "batch": {"trial": "1 m3"},
        "optimize": {"require": ["0.9 * strength >= 30 mpa"]},
    }
    code = (
        f"import sys; from matdesign.config.load import load_spec; load_spec({spec}); assert 'pint' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        *[(header, 1e6) for header in ("E (10^6 psi)", "E 10^6 psi", "E_1e6_psi", "E, ×10⁶ psi")],
        *[(header, 1) for header in ("fc_28_psi", "fc 100x200 (psi)", "fc 50 x 100 mm (psi)", "fc 1000 h (psi)")],
        ("fc 100x100x100 (psi)", 1),
        *[(header, None) for header in ("E x10^6 (psi)", "E (10^6) (psi)", "E million psi", "E x1000 (psi)")],
    ],
)
def test_multiplier_in_header_is_never_dropped(header, expected):
    for unit in (extract_header_unit(header), ColumnHeading.from_parts([header]).unit or extract_header_unit(header)):
        assert find_unit_factor(unit, "psi") == expected


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        *[("stress_mPa", "mPa"), ("fc_mpa", "MPa"), ("Set (hh:mm)", "h"), ("Sand L (kg)", "kg")],
        *[(header, None) for header in ("SP mL/100 kg", "SP (mL) per 100 kg", "sp_g_per_kg", "sp_ml_100_kg")],
    ],
)
def test_draft_parses_unit_from_header_suffix(header, expected):
    assert ColumnHeading.from_parts([header]).unit == expected


def compute_mass(material, header, amount, **spec):
    inputs = {name: {} for name in MIX} | {material: {"column": header}}
    sheet = make_batch_sheet({"inputs": inputs, "materials": MATERIALS} | spec, **MIX | {material: amount})
    return get_sheet_column(sheet, "design")[material]


@pytest.mark.parametrize(
    ("header", "amount", "expected"),
    [
        *[(header, 1, 2.8) for header in ("SP % of cement", "SP % bwoc", "sp_pct_cement", "SP (%) by mass of cement")],
        *[(header, 1, 3.5) for header in ("SP wt% of binder", "SP, percent of binder", "SP [% w/w binder]")],
        *[(header, 500, 1.89) for header in ("SP mL/100kg", "sp_ml_100kg", "SP (mL) per 100 kg", "SP ML/100KG")],
        *[(header, 2, 2.16) for header in ("SP L/m3", "sp_l_m3", "SP (litres per m³ of concrete)", "SP L", "SP (L)")],
        *[(header, 0.2, 2.16) for header in ("SP vol%", "SP volume (%)", "SP (% v/v)")],
        *[(header, 10, 2.46) for header in ("hrwr_oz_cwt", "HRWR fl oz/cwt", "HRWR (oz/cwt binder)")],
        ("hrwr (mL/42.5 kg cement)", 425, 3.02),
        ("SP mL/100 kg (cement)", 500, 1.51),
        ("SP g/kg of cement", 10, 2.8),
        ("SP (40% solids) g/m3", 2400, 2.4),
        ("SP (10^3 g/m3)", 2.4, 2.4),
        ("SP g L-1", 2.4, 2.4),
        ("SP (mg/L)", 2400, 2.4),
    ],
)
def test_header_gives_dose(header, amount, expected):
    assert compute_mass("hrwr", header, amount) == expected


@pytest.mark.parametrize(
    "header",
    [
        *("Cement (CEM I)", "Cement (CEM II/A-LL 42.5 N)", "Type I/II cement", "Sand (0/4 mm)", "Coarse (20 mm)", "CC"),
        *("Cement (component 1)(kg in a m^3 mixture)", "cement kg/m3", "cement_kg_m3", "cement_kg", "Cement (Kg)"),
        *("Gravel 4/16", 'Stone 3/4"', "Coarse (10-20 mm)", "agg_20_mm", "Sand (dry)", "Sand (river)", "Perlite", "FA"),
        *("Sand kg/m3 (SSD)", "Sand/filler (kg/m3)", "Fraction 4/8", "M sand", "Class N pozzolan", "Cement (42.5 MPa)"),
        *("CA 20 (kg/m3)", "CA (20 mm) (kg/m3)", "Cement content in kg per cubic metre", "Water (total)", "Ash (F)"),
    ],
)
def test_header_in_default_unit(header):
    assert compute_mass("sand", header, 800) == 800


@pytest.mark.parametrize(
    "header",
    [
        *("SP%", "SP wt%", "sp_percent", "SPPercent", "% SP", "SP1%", "SP g/kg", "SP (phr)", "SP [ppm]", "SP ‰"),
        *("oz per sack", "SP (mL/bag)", "SP mL/42.5 kg", "SP (kg) per batch", "SP kg/batch", "SP (50 kg)", "SP (qt)"),
        *(
            "SP % of powder",
            "SP mL/100 kg powder",
            "SP/cement",
            "sp_ratio",
            "SP vol% of binder",
            "SP (kg/m2)",
            "SP (M)",
        ),
        *("SP x10^-3 (kg/m3)", "SP (kg/m3) x 10^-3", "SP (кг/м3)", "SP (mL/L of water)", "SP kg/m3 of soil"),
        *("sp_kn_m3", "sp_m3", "SP kg t-1", "SP kg m-2", "sp_lbyd3", "SP (drops)", "SP (-)", "SP kg ha", "sp_frac"),
        *("SP (% of cement) (kg)", "SP (kg/ton)", "SP mL/1,000 kg cement", "SP (kg, 30 L batch)", "SP (parts)"),
    ],
)
def test_header_with_unknown_unit_is_rejected(header):
    with pytest.raises(SpecError, match=f'header "{re.escape(header)}".*`unit`'):
        compute_mass("hrwr", header, 1)


def test_input_name_counts_as_header_and_unit_overrides_it():
    materials = {"cement": {"kind": "cement"}, "water": {"kind": "water"}, "sp_percent": {"kind": "admixture"}}
    mix = {"cement": 300, "water": 150, "sp_percent": 1}
    with pytest.raises(SpecError, match="sp_percent"):
        make_batch_sheet({"materials": materials}, **mix)
    inputs = {"cement": {}, "water": {}, "sp_percent": {"unit": "% of cement"}}
    sheet = make_batch_sheet({"materials": materials, "inputs": inputs}, **mix)
    assert get_sheet_column(sheet, "design")["sp_percent"] == 3


def test_unbracketed_customary_headers_select_pounds():
    inputs = {name: {"column": f"{name}, lb/yd3"} for name in MIX}
    assert make_batch_sheet({"inputs": inputs, "materials": MATERIALS}, **MIX).mass_unit == "lb"


def test_parts_accept_percentages_only_if_all_columns_are():
    spec = {"materials": MATERIALS, "batch": {"parts": True}}
    expected = get_sheet_column(make_batch_sheet(spec, **MIX), "design")
    for suffix in ("(%)", "wt%", "(parts)", "ratio"):
        inputs = {name: {"column": f"{name} {suffix}"} for name in MIX}
        assert get_sheet_column(make_batch_sheet(spec | {"inputs": inputs}, **MIX), "design") == expected
    for header in ("SP %", "SP (phr)", "SP g/kg", "SP (parts by volume)"):
        with pytest.raises(SpecError, match="`unit`"):
            compute_mass("hrwr", header, 1, batch={"parts": True})


def convert_limit(source):
    units = {
        "ucs": "kPa",
        "fc": "MPa",
        "slump": "mm",
        "stress": "Pa",
        "viscosity": "Pa·s",
        "load": "kN",
        "vebe": "blows",
    }
    outputs = {name: {"unit": unit} for name, unit in units.items()} | {"flow": {}, "k": {"unit": "1e-6 m/s"}}
    outputs |= {"typo": {"column": "Strength (mPa)"}, "cone": {"column": "Slump (300 mm)"}, "mu": {"unit": "MPa·s"}}
    inputs = {name: {} for name in MIX} | {"hrwr": {"unit": "oz/yd3"}, "age": {"unit": "days"}, "area": {"unit": "cm2"}}
    spec = {"inputs": inputs, "outputs": outputs, "materials": MATERIALS, "derived": {"paste": "cement + water"}}
    return load_spec(spec | {"optimize": {"require": [f"{source} and flow > 0"]}}).spec.optimize.require[0][:-13]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("0.6 * ucs >= 1 MPa", "0.6 * ucs >= 1000"),
        ("cement + pfa <= 700 lb/yd³", "cement + pfa <= 415.2934949"),
        ("1 MPa <= ucs / 2 <= 2 MPa", "1000 <= ucs / 2 <= 2000"),
        ("abs(slump - 4 in) <= 1 in", "abs(slump - 101.6) <= 25.4"),
        ("(slump - 4 in)^2 <= 1 in^2", "(slump - 101.6)^2 <= 645.16"),
        ("min(ucs, 2 * ucs(age=48 h)) >= 1 MPa/2", "min(ucs, 2 * ucs(age=2)) >= 1000/2"),
        ("0 <= ucs - 0.5 * (ucs + -1 MPa)", "0 <= ucs - 0.5 * (ucs + -1000)"),
        ("(ucs > 1 MPa) + (slump > 1 cm) >= 1", "(ucs > 1000) + (slump > 10) >= 1"),
        ("load / area >= 30 MPa", "load / area >= 3"),
        ("stress >= 450 mPa", "stress >= 0.45"),
        ("50 mPa·s <= viscosity <= 90 mPa*s", "0.05 <= viscosity <= 0.09"),
        ("viscosity <= 50 cP", "viscosity <= 0.05"),
        ("k <= 1e-3 cm/s", "k <= 10"),
        ("2 * vebe <= 10 blows", "2 * vebe <= 10"),
        ("20 <= fc <= 40 N/mm2", "20 <= fc <= 40"),
        ("hrwr <= 50 oz/yd3 or hrwr <= 1 gal/cu yd", "hrwr <= 50 or hrwr <= 128"),
        ("aci_301(fc) >= 4000 psi", "aci_301(fc) >= 4000 psi"),
    ],
)
def test_limit_is_converted(source, expected):
    assert convert_limit(source) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("ucs + fc >= 1 MPa", "different units: kPa and MPa"),
        ("flow * ucs >= 1 MPa", 'give "flow" a `unit`'),
        ("cone >= 4 in", 'give "cone" a `unit`'),
        ("paste <= 900 pcy", "is derived"),
        ("log(ucs) >= 1 MPa", "cannot be inferred"),
        ("ucs * slump >= 1 MPa", "cannot be converted"),
        ("hrwr <= 2 kg/m3", "cannot be converted"),
        ("fc >= 4 * 10^3 psi", "4e6"),
        ("ucs / 1 MPa >= 2", "compared with a column"),
        ("3 <= slump <= 5 in", '3 could mean "in" or "mm"'),
        ("ucs / 1000 >= 1 MPa", "converted twice"),
        ("145 * fc >= 4000 psi", "converted twice"),
        ("2 cement + pfa <= 700", "write * before it"),
        ("ucs >= 1e308 GPa", "too large"),
        ("typo >= 30 MPa", '"mPa" may have the wrong letter case'),
        ("typo <= 4000 psi", '"mPa" may have the wrong letter case'),
        ("aci_301(typo) >= 30 MPa", '"mPa" may have the wrong letter case'),
        ("fc >= 30 mPa", '"mPa" may have the wrong letter case'),
        ("mu >= 50 cP", '"MPa·s" may have the wrong letter case'),
    ],
)
def test_ambiguous_limit_is_rejected(source, message):
    with pytest.raises(SpecError, match=re.escape(message)):
        convert_limit(source)
