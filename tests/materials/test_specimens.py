"""Tests of parsing the test type, the specimen and the age from an output's headers."""

import pandas as pd
import pytest

from matdesign import Experiment, SpecError
from matdesign.config.columns import OutputSpec
from matdesign.config.load import load_spec
from matdesign.materials.specimens import identify_test
from tests.materials.support import make_lab_spec, make_lab_table

HEADERS_BY_KIND = {
    "compressive strength": "Strength (MPa); f'c; fc28; CS_7d; Druckfestigkeit; Résistance à la compression; 抗压强度; "
    "UCS (kPa); fck,cube; Comp. strength (lb/ft2); Compressive strength, FR mix; Strength with SP; "
    "UCS_std_7days; Shaft strength",
    "flexural strength": "Flexural strength (MPa); FlexuralStrength; Modulus of rupture; MOR (psi); fr; FS28; "
    "Biegezugfestigkeit; Resistencia a flexión; 抗折强度; Beam strength; 3-point bending; fct,fl",
    "splitting strength": "Split tensile strength; STS; fct,sp; Indirect tensile; Spaltzugfestigkeit; "
    "Compresión diametral",
    "tensile strength": "Tensile strength; f_ct; ft (MPa); Direct tension; Resistência à tração",
    "bond strength": "Bond strength; Pull-off strength; Slant shear bond",
    "shear strength": "Undrained shear strength",
    "modulus": "Compressive modulus; E (GPa); E (MPa); Ec; Young's modulus; MOE_28d",
    "yield stress": "Yield stress (Pa)",
    "slump": "Slump (mm)",
    "slump flow": "Slump flow (mm)",
    "other property": "Residual strength; Strength loss (%); Strength activity index; Impact strength",
    None: "y; Result 1; Porosity",
}


@pytest.mark.parametrize(
    ("header", "kind"), [(header, kind) for kind, headers in HEADERS_BY_KIND.items() for header in headers.split("; ")]
)
def test_property_kind_is_parsed_from_header(header, kind):
    assert identify_test("y", OutputSpec(column=header)).kind == kind


@pytest.mark.parametrize(
    ("header", "label", "standard_name"),
    [
        ("Cube strength (MPa)", "cubes", "cube_150"),
        ("fcu", "cubes", "cube_150"),
        ("fck,cube", "cubes", "cube_150"),
        ("Würfeldruckfestigkeit", "cubes", "cube_150"),
        ("Cube 2 (N/mm2)", "cubes", "cube_150"),
        ("Cube 28 in MPa", "cubes", "cube_150"),
        ("C40 cube strength", "cubes", "cube_150"),
        ("150 mm cube", "150 mm cubes", "cube_150"),
        ("28-day strength, 100mm cubes", "100 mm cubes", "cube_100"),
        ("fcu100", "100 mm cubes", "cube_100"),
        ("strength_cube_100_28d", "100 mm cubes", "cube_100"),
        ("Strength 15x15x15 cm", "150 mm cubes", "cube_150"),
        ("fc cyl", "cylinders", "cylinder_150"),
        ("4x8 cylinder", "100 × 200 mm cylinders", "cylinder_100"),
        ('6" x 12" cyl. (psi)', "150 × 300 mm cylinders", "cylinder_150"),
        ("fc Ø100×200", "100 × 200 mm cylinders", "cylinder_100"),
        ("50 mm mortar cube", "50 mm cubes", None),
        ("2 in cube", "50.8 mm cubes", None),
        ("Cube 70.6", "70.6 mm cubes", None),
        ("200mm cube", "200 mm cubes", None),
        ("3x6 cylinder", "76.2 × 152 mm cylinders", None),
        ("Cylinder 100x100", "100 × 100 mm cylinders", None),
        ("fc 40x40x160", "40 × 40 × 160 mm prisms", None),
        ("Strength (50 mm)", "50 mm specimens", None),
        ("Prism strength", "prisms", None),
        ("100 mm core", "100 mm cores", None),
    ],
)
def test_specimen_is_parsed_from_header(header, label, standard_name):
    specimen = identify_test("y", OutputSpec(column=header)).specimen
    assert (specimen.label, specimen.standard_name) == (label, standard_name)


@pytest.mark.parametrize("header", ["Strength (MPa)", "fc28", "Strength, 20 mm aggregate", "Cost per cubic metre"])
def test_header_without_specimen_gives_none(header):
    assert identify_test("y", OutputSpec(column=header)).specimen is None


@pytest.mark.parametrize(
    ("output", "age_days"),
    [
        ({"column": "90-day strength"}, 90),
        ({"column": "strength_7d"}, 7),
        ({"column": "fc28"}, 28),
        ({"column": "fc3"}, 3),
        ({"column": "CS d1"}, 1),
        ({"column": "Strength at 12 h"}, 0.5),
        ({"column": "150 mm cube, 56"}, 56),
        ({"column": "Slump at 60 min"}, 1 / 24),
        ({"columns": ["fc56_1", "fc56_2"]}, 56),
        ({"columns": ["fc1", "fc2", "fc3"]}, None),
        ({"column": "Cube 3"}, None),
        ({"column": "Strength at 60 °C"}, None),
        ({"column": "Cube 150"}, None),
        ({"ages": {7: "fc7", 28: "fc28"}}, None),
    ],
)
def test_age_is_parsed_from_header(output, age_days):
    assert identify_test("y", OutputSpec(**output)).age_days == pytest.approx(age_days, abs=1e-5)


def test_header_takes_precedence_over_output_name():
    test = identify_test("compressive_cube_28d", OutputSpec(column="Split cylinder strength, 7 days"))
    assert (test.kind, test.specimen.label, test.age_days) == ("splitting strength", "cylinders", 7)
    test = identify_test("splitting_cube_100_7d", OutputSpec(column="Cube strength"))
    assert (test.kind, test.specimen.label, test.age_days) == ("splitting strength", "100 mm cubes", 7)


def test_conflicting_headers_give_no_standard_test():
    assert identify_test("y", OutputSpec(ages={7: "Cube 7 d", 28: "Cylinder 28 d"})).specimen.standard_name is None
    assert identify_test("y", OutputSpec(columns=["Compressive", "Flexural"])).kind == "flexural strength"


@pytest.mark.parametrize(
    ("header", "specimen"),
    [("Cube strength", "cylinder_150"), ("100 mm cube", "cube_150"), ("50 mm cube", "cube_100"), ("Core", "cube_150")],
)
def test_specimen_contradicting_header_is_rejected(header, specimen):
    with pytest.raises(SpecError, match=f'outputs.strength.specimen: {specimen} is .* the header "{header}" says'):
        load_spec(make_lab_spec(outputs={"strength": {"column": header, "specimen": specimen}}))


@pytest.mark.parametrize("header", ["fc", "Cube strength", "4 in cube", "Equivalent cube strength of cylinders"])
def test_specimen_setting_refines_header(header):
    spec = load_spec(make_lab_spec(outputs={"strength": {"column": header, "specimen": "cube_100"}})).spec
    assert identify_test("strength", spec.outputs["strength"]).specimen.label == "100 mm cubes"


def create_two_row_table(upper_header):
    table = make_lab_table(8)
    headers = [(upper_header if name == "strength" else "Mix", name) for name in table]
    return table.set_axis(pd.MultiIndex.from_tuples(headers), axis=1)


def test_all_rows_of_multirow_header_are_parsed():
    spec = make_lab_spec(optimize={"require": "aci_301(strength) >= 20"})
    with pytest.raises(SpecError, match="is a flexural strength"):
        Experiment(spec, data=create_two_row_table("Flexural"))
    (test,) = Experiment(spec, data=create_two_row_table("90-day cube")).check()["prior"]["tests"]
    assert (test["specimen"], test["age_days"]) == ("cubes", 90)
    outputs = {"strength": {"unit": "MPa", "specimen": "cylinder_150"}}
    with pytest.raises(SpecError, match='the header "Cube strength" says cubes'):
        Experiment(spec | {"outputs": outputs}, data=create_two_row_table("Cube"))
