"""Tests of batch sheets against manual calculations."""

import pandas as pd
import pytest

from matdesign import Experiment
from tests.materials.support import MATERIALS, MIX, get_sheet_column, make_batch_sheet
from tests.support import DEMO_SPEC_PATH, ROOT

approx = pytest.approx


def test_metric_sheet_matches_manual_calculation():
    sheet = make_batch_sheet({"materials": MATERIALS, "batch": {"air": 2, "trial": "30 L"}}, **MIX)
    assert get_sheet_column(sheet, "design") == MIX
    # 800 × 1.04 / 1.012 = 822.13, which includes 22.13 kg of free water.
    assert get_sheet_column(sheet, "corrected") == MIX | {"sand": 822.1, "water": 142.9}
    assert list(get_sheet_column(sheet, "trial").values()) == [8.4, 2.1, 4.286, 0.072, 24.66, 31.5]
    assert list(get_sheet_column(sheet, "litres").values()) == [88.89, 30.43, 165, 2.22, 305.34, 388.89]
    assert (sheet.batch_yield, sheet.density) == (1000, approx(2367.4))  # 980.78 + 20 L is 1 m³ within rounding
    assert (sheet.binder, sheet.water_binder) == (350, approx((165 + 0.65 * 2.4) / 350))
    assert sheet.cost == approx(39.2 + 4.2 + 4.8 + 16 + 21)
    assert sheet.co2 == approx(240.8 + 1.4 + 3.6 + 4 + 5.25)


def test_us_customary_sheet_matches_manual_calculation():
    inputs = {name: {"unit": "lb/yd³"} for name in MATERIALS} | {"hrwr": {"unit": "oz/cwt"}}
    mix = {"cement": 480, "pfa": 120, "water": 270, "hrwr": 8, "sand": 1330, "stone": 1800}
    sheet = make_batch_sheet({"inputs": inputs, "materials": MATERIALS, "batch": {"air": 2, "trial": "1.5 ft3"}}, **mix)
    # 8 × 6 = 48 fl oz = 1.41953 L, which weigh 1.53309 kg = 3.380 lb.
    assert get_sheet_column(sheet, "design") == mix | {"hrwr": 3.38}
    assert get_sheet_column(sheet, "corrected") == mix | {"hrwr": 3.38, "sand": 1366.8, "water": 233.2}
    assert get_sheet_column(sheet, "trial")["stone"] == 100  # 1800 × 1.5 / 27
    # Water weighs 62.428 lb/ft³: 2.4409 + 0.8358 + 4.3250 + 0.0501 + 8.1315 + 10.6790, and 0.54 of air.
    assert (sheet.batch_yield, sheet.part_unit) == (27, "ft3")
    assert sum(get_sheet_column(sheet, "litres").values()) / 28.3168 + 0.54 == approx(27.002, abs=0.001)
    assert (sheet.density, sheet.density_unit) == (approx(4003.38 / 27, abs=0.01), "lb/ft3")
    assert sheet.water_binder == approx((270 + 0.65 * 3.38) / 600, abs=1e-5)
    assert sheet.cost == approx(0.45359237 * (67.2 + 7.2 + 6.76 + 26.6 + 36), abs=0.001)


def test_moisture_below_absorption_increases_batch_water():
    materials = MATERIALS | {"stone": {"kind": "coarse", "absorption": 5, "moisture": 0}, "sand": {"kind": "fine"}}
    corrected = get_sheet_column(make_batch_sheet({"materials": materials}, **MIX), "corrected")
    assert (corrected["stone"], corrected["sand"], corrected["water"]) == (1000, 800, 215)


def test_aggregate_moisture_exceeding_mix_water_warns():
    materials = MATERIALS | {"sand": {"kind": "fine", "absorption": 0, "moisture": 25}}
    sheet = make_batch_sheet({"materials": materials}, **MIX)
    assert get_sheet_column(sheet, "corrected")["water"] == 0
    assert "35 kg/m3 more water" in sheet.cautions[0]


@pytest.mark.parametrize(
    ("unit", "amount", "mass"),
    [
        ("kg/m^3", 2.4, 2.4),
        ("kg m⁻³", 2.4, 2.4),
        ("KG/CUM", 2.4, 2.4),
        ("kg", 2.4, 2.4),
        ("g/m3", 2400, 2.4),
        ("pcy", 10, 5.93),
        ("L/m3", 2, 2.16),
        ("litres per m3", 2, 2.16),
        ("mL/m³", 2000, 2.16),
        ("oz/yd3", 50, 2.09),
        ("% of binder", 1, 3.5),
        ("% by weight of cementitious material", 1, 3.5),
        ("wt% of binder", 1, 3.5),
        ("%bwoc", 1, 2.8),
        ("% of cement", 1, 2.8),
        ("% of pfa", 10, 7),
        ("mL/100 kg", 500, 1.89),
        ("mL/kg of binder", 5, 1.89),
        ("fl oz/cwt", 10, 2.46),
        ("oz_cwt", 10, 2.46),
        ("oz/100 lb", 10, 2.46),
        ("% by volume", 0.2, 2.16),
        ("vol%", 0.2, 2.16),
    ],
)
def test_dose_unit_spellings_convert_to_mass(unit, amount, mass):
    inputs = {name: {} for name in MIX} | {"hrwr": {"unit": unit}}
    sheet = make_batch_sheet({"inputs": inputs, "materials": MATERIALS}, **MIX | {"hrwr": amount})
    assert (get_sheet_column(sheet, "design")["hrwr"], sheet.mass_unit) == (mass, "kg")


def test_unit_is_read_from_header():
    inputs = {name: {"column": f"{name} (lb/yd3)"} for name in MIX}
    assert make_batch_sheet({"inputs": inputs, "materials": MATERIALS}, **MIX).volume_unit == "yd3"


def test_percent_of_binder_includes_the_material_itself():
    inputs = {name: {} for name in MIX} | {"pfa": {"unit": "% of binder"}, "water": {"unit": "% of binder"}}
    sheet = make_batch_sheet({"inputs": inputs, "materials": MATERIALS}, **MIX | {"pfa": 20, "water": 50})
    assert get_sheet_column(sheet, "design") == MIX | {"water": 175}


def test_parts_are_scaled_to_volume_minus_air():
    materials = {
        "stone": {"kind": "coarse", "specific_gravity": 2.5, "amount": 1},
        "cement": {"kind": "cement", "specific_gravity": 3.125, "amount": "ca"},
        "water": {"kind": "water", "amount": "wc * cement"},
    }
    batch = {"parts": True, "air": "voids"}
    sheet = make_batch_sheet({"materials": materials, "batch": batch}, ca=0.25, wc=0.32, voids=16)
    # Each kg of stone yields 0.4 + 0.08 + 0.08 = 0.56 L, and there are 840 L to fill.
    assert get_sheet_column(sheet, "design") == {"stone": 1500, "cement": 375, "water": 120}
    assert (sheet.batch_yield, sheet.air) == (1000, 160)


def test_percent_of_dry_soil_converts_to_mass():
    inputs = {"cement": {"unit": "% of dry soil"}, "water": {"unit": "% of dry soil"}}
    materials = {
        "clay": {"kind": "soil", "specific_gravity": 2.5, "amount": 100, "moisture": 5},
        "cement": {"kind": "cement", "specific_gravity": 3.125},
        "water": {"kind": "water"},
    }
    spec = {"inputs": inputs, "materials": materials, "batch": {"parts": True, "air": 5.2}}
    sheet = make_batch_sheet(spec, cement=10, water=20)
    # 100 kg of clay yield 40 + 3.2 + 20 = 63.2 L, and there are 948 L to fill.
    assert get_sheet_column(sheet, "design") == {"clay": 1500, "cement": 150, "water": 300}
    assert get_sheet_column(sheet, "corrected") == {"clay": 1575, "cement": 150, "water": 225}


def test_rest_amount_fills_remaining_volume():
    materials = {
        "cement": {"kind": "cement", "amount": "binder * (1 - ash / 100)"},
        "pfa": {"kind": "fly_ash", "specific_gravity": 2.1, "amount": "binder * ash / 100"},
        "water": {"kind": "water", "amount": "wb * binder"},
        "stone": {"kind": "coarse", "amount": 1060},
        "sand": {"kind": "fine", "specific_gravity": 2.6, "amount": "rest"},
    }
    sheet = make_batch_sheet({"materials": materials, "batch": {"air": 2}}, binder=420, ash=25, wb=0.4)
    # 980 − 100 − 50 − 168 − 400 = 262 L.
    assert get_sheet_column(sheet, "design") == {"cement": 315, "pfa": 105, "water": 168, "stone": 1060, "sand": 681.2}


@pytest.mark.parametrize(("price", "cost"), [("140 per t", 0.14), ("2 / lb", 4.40925), ("2.16 per L", 2), ("2", 2)])
def test_price_units_convert_to_cost_per_kg(price, cost):
    materials = {"hrwr": {"kind": "admixture", "specific_gravity": 1.08, "price": price}}
    assert make_batch_sheet({"materials": materials}, hrwr=1).cost == approx(cost, rel=1e-5)


def test_sheet_flags_assumed_values():
    materials = {"cement": {"kind": "cement", "price": 0.1}, "water": {"kind": "water"}, "sand": {"kind": "fine"}}
    sheet = make_batch_sheet({"materials": materials}, cement=315, water=150, sand=1855)
    assert get_sheet_column(sheet, "gravity_assumed") == {"cement": True, "water": False, "sand": True}
    assert (sheet.batch_yield, sheet.air, sheet.co2) == (1000, approx(50), None)
    assert any("taken as the 5 % that the materials leave unfilled" in note for note in sheet.notes)
    assert "The cost leaves out sand." in sheet.notes


def test_demo_masses_match_published_values():
    actual, expected = Experiment(DEMO_SPEC_PATH).data, pd.read_csv(ROOT / "data/pervious_replicates.csv")
    for name, header in {"cement": "cement_kg_m3", "water": "water_kg_m3", "stone": "coarse_aggregate_kg_m3"}.items():
        assert (actual[name] / expected[header] - 1).abs().max() < 0.04
