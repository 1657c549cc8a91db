"""Tests of the materials section: derived columns, validation errors, and the warnings of `check`."""

import pytest
import yaml

from matdesign import Experiment, SpecError
from matdesign.config.load import load_spec
from tests.materials.support import LB_YD3_PER_KG_M3, MATERIALS, compute_liters, make_lab_spec, make_lab_table

SPEC = """\
inputs: [cement, water, sand, age]
outputs: {strength: {unit: MPa}, slump: {unit: mm}, flow: }
materials:
  cement: {kind: cement, price: 0.14}
  water: {kind: water}
  sand: {kind: fine}
batch: {air: 2}
optimize: {require: ["strength >= 30"]}
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "fragment"),
    [
        ("{kind: fine}", "{kind: fine, specific_gravity: 26.2}", 6, "26.2 is impossible"),
        ("{kind: fine}", "{kind: fine, specific_gravity: 2620}", 6, "divide it by 1,000"),
        ("{kind: fine}", "{kind: fine, specific_gravity: '2,62'}", 6, "must be a number"),
        ("price: 0.14", "specific_gravity: 1.44", 4, "1.44 is impossible"),
        ("price: 0.14", "moisture: 2", 4, "only an aggregate or a soil"),
        ("price: 0.14", "solids: 30", 4, "only a superplasticizer"),
        ("price: 0.14", "co2: 860", 4, "for a tonne"),
        ("price: 0.14", "price: -1", 4, "greater than or equal to 0"),
        ("price: 0.14", "price: 140 per ton", 4, "short ton"),
        ("{kind: fine}", "{kind: fine, moisture: 400}", 6, "400 is impossible"),
        ("{kind: fine}", "{kind: admixture, solids: 0.35}", 6, "write 35"),
        ("{kind: fine}", "{kind: sand}", 6, '"sand" is not allowed'),
        ("{kind: fine}", "{}", 6, "kind: this is required"),
        ("  sand:", "  snad:", 6, 'Did you mean "sand"?'),
        ("  sand: {kind: fine}", "  stone: {kind: coarse, amount: 2 * snad}", 6, '"snad" is not an input'),
        ("  sand: {kind: fine}", "  stone: {kind: coarse, amount: -5}", 6, "0 or more"),
        ("  sand: {kind: fine}", "  stone: {kind: coarse, amount: 2 * stone}", 6, "defined by each other"),
        ("  sand: {kind: fine}", "  ash: {kind: fly_ash, amount: rest}", 6, "for one aggregate"),
        ("  water: {kind: water}\n  sand: {kind: fine}", "  sand: {kind: fine, moisture: 3}", 5, "kind water"),
        ("sand, age]", "sand: {unit: '%'}, age]", 1, "% of binder"),
        ("sand, age]", "sand: {unit: shovels}, age]", 1, "give the material an `amount`"),
        ("sand, age]", "sand: {levels: [river, pit]}, age]", 6, "is a category"),
        ("[cement, water,", "[cement: {unit: pcy}, water,", 1, "other materials are in pounds"),
        ("{kind: fine}", "{kind: fine, amount: rest}", 6, "gives its amount already"),
        ("batch:", "  ash: {kind: fly_ash, amount: 50}\nconstraints: [ash_share <= 25]\nbatch:", 8, "write 0.25"),
        ("batch:", "constraints: [cement * sand <= 600 pcy]\nbatch:", 7, "cannot be converted"),
        ("air: 2", "air: 95", 7, "less than or equal to 80"),
        ("air: 2", "air: 0.2", 7, "write 20"),
        ("{kind: fine}", "{kind: fine, moisture: 0.04}", 6, "write 4"),
        ("air: 2", "air: slump", 7, "is measured"),
        ("air: 2", "trial: 30 kg", 7, "not a volume"),
        ("air: 2", "yield: 300", 7, "no room"),
        ("air: 2", "yeild: 1000", 7, 'Did you mean "yield"?'),
        ('"]}', '"], minimize: cost}', 6, "needs its `price`"),
        ('"]}', '"], minimize: co2}', 4, "needs its `co2`"),
        ('"]}', '"], minimize: cement, weights: {water: 2}}', 8, "not under minimize"),
        ("strength >= 30", "aci_301(strength) <= 30", 8, "as a lower limit"),
        ("strength >= 30", "2 * aci_301(strength) >= 30", 8, "as a lower limit"),
        ("strength >= 30", "aci_301(slump) >= 30", 8, "needs a strength"),
        ("strength >= 30", "aci_301(strength) >= 4000", 8, "Write its unit"),
        ("strength >= 30", "strength >= 4 in", 8, "cannot be converted to MPa"),
        ("strength >= 30", "strength >= 4 slump", 8, "write * before it"),
        ("strength >= 30", "flow >= 4 in", 8, 'give "flow" a `unit`'),
        ("batch:", "derived: {x: water > 4 in}\nbatch:", 7, "cannot follow a number here"),
    ],
)
def test_invalid_spec_error_includes_line_number(tmp_path, old, new, line, fragment):
    assert old in SPEC
    (tmp_path / "lab.yaml").write_text(SPEC.replace(old, new))
    with pytest.raises(SpecError) as exc_info:
        load_spec(tmp_path / "lab.yaml")
    (message,) = str(exc_info.value).splitlines()
    assert f"lab.yaml, line {line}," in message
    assert fragment in message


def test_percentage_accepts_percent_sign():
    spec = load_spec(yaml.safe_load(SPEC), {"batch.air": "0.2 %", "materials.sand.moisture": "4%"}).spec
    assert (spec.batch.air, spec.materials["sand"].moisture) == (0.2, 4)


def test_limits_accept_units():
    require = ["4 in <= slump <= 0.15 m", "strength(age=48 h) >= 1000 psi", "aci_301(strength) >= 4000 psi"]
    overrides = {"optimize.require": require, "constraints": "binder <= 600 lb/yd³", "inputs.age.unit": "days"}
    spec = load_spec(yaml.safe_load(SPEC), overrides).spec
    assert spec.optimize.require == ["101.6 <= slump <= 150", "strength(age=2) >= 6.894757293", require[2]]
    assert spec.constraints == ["binder <= 355.9658528"]


def test_materials_file_allows_extras_and_errors_cite_its_lines(tmp_path):
    materials_yaml = (
        "cement: {kind: cement}\nslag: {kind: slag}\nwater: {kind: water}\nsand: {kind: fine, moisture: 2}\n"
    )
    (tmp_path / "stock.yaml").write_text(materials_yaml)
    (tmp_path / "lab.yaml").write_text("inputs: [cement, water, sand]\noutputs: [f]\nmaterials: stock.yaml\n")
    materials = load_spec(tmp_path / "lab.yaml", {"materials.sand.moisture": 5}).spec.materials
    assert (list(materials), materials["sand"].moisture) == (["cement", "water", "sand"], 5)
    (tmp_path / "stock.yaml").write_text(materials_yaml.replace("water}", "water, moisture: 2}"))
    with pytest.raises(SpecError, match=r"stock.yaml, line 3, materials.water.moisture"):
        load_spec(tmp_path / "lab.yaml")
    (tmp_path / "stock.yaml").write_text(materials_yaml.replace("cement: {", "cemment: {"))
    with pytest.raises(SpecError, match=r'line 1, materials.cemment: this is no input. Did you mean "cement"'):
        load_spec(tmp_path / "lab.yaml")
    (tmp_path / "stock.yaml").write_text(materials_yaml.replace("sand: {", "SAND: {"))
    with pytest.raises(SpecError, match='Did you mean "sand"'):
        load_spec(tmp_path / "lab.yaml")
    with pytest.raises(SpecError, match="there is no file"):
        load_spec(tmp_path / "lab.yaml", {"materials": "absent.yaml"})


def get_material_roles(experiment):
    return {column["name"]: column["role"] for column in experiment.check()["columns"] if column.get("from_materials")}


def test_ratios_are_derived_inputs_and_totals_are_formulas():
    experiment = Experiment(make_lab_spec(), data=make_lab_table())
    formula_roles = dict.fromkeys(("binder", "volume", "cost", "co2"), "formula")
    assert get_material_roles(experiment) == {"water_binder": "derived", "pfa_share": "derived"} | formula_roles
    data = experiment.data
    expected_ratios = (data.water + 0.65 * data.hrwr) / (data.cement + data.pfa)
    assert data.water_binder.tolist() == pytest.approx(expected_ratios.tolist())
    assert data.volume.tolist() == pytest.approx((compute_liters(data) + 20).tolist())


def test_spec_definition_overrides_material_formula():
    experiment = Experiment(make_lab_spec(derived={"binder": "cement + 0.4 * pfa"}), data=make_lab_table())
    data = experiment.data
    assert data.binder.tolist() == pytest.approx((data.cement + 0.4 * data.pfa).tolist())
    assert data.pfa_share.tolist() == pytest.approx((data.pfa / (data.cement + data.pfa)).tolist())


def test_ratio_already_in_table_is_not_added_as_input():
    table = make_lab_table().assign(wb=lambda df: ((df.water + 0.65 * df.hrwr) / (df.cement + df.pfa)).round(3))
    experiment = Experiment(make_lab_spec(inputs=[*MATERIALS, "wb"]), data=table)
    assert get_material_roles(experiment)["water_binder"] == "formula"


def test_control_mix_without_binder_is_accepted():
    table = make_lab_table()
    table.loc[:2, ["cement", "pfa"]] = 0
    experiment = Experiment(make_lab_spec(), data=table)
    assert (len(experiment.data), "water_binder" in get_material_roles(experiment)) == (90, False)


def get_check_warnings(table, **overrides):
    return " ".join(Experiment(make_lab_spec(**overrides), data=table).check()["warnings"])


def test_check_reports_valid_yields_without_warnings():
    table = make_lab_table()
    summary, volumes = Experiment(make_lab_spec(), data=table).check(), compute_liters(table) + 20
    expected = {"median": volumes.median(), "low": volumes.min(), "high": volumes.max()}
    assert {key: summary["yields"][key] for key in expected} == pytest.approx(expected)
    assert summary["warnings"] == []


def test_check_detects_unlabeled_pound_units():
    table = make_lab_table()
    table[list(MATERIALS)] *= LB_YD3_PER_KG_M3
    assert "look like lb/yd3" in get_check_warnings(table)
    in_pounds = {name: {"unit": "lb/yd3"} for name in MATERIALS}
    assert get_check_warnings(table, inputs=in_pounds) == ""
    assert "look like kg/m3" in get_check_warnings(make_lab_table(), inputs=in_pounds)


def test_check_detects_wrong_specific_gravity():
    materials = MATERIALS | {"pfa": {"kind": "fly_ash", "specific_gravity": 2.9}}
    assert "specific gravity of pfa were 2.30" in get_check_warnings(make_lab_table(yield_sd=0), materials=materials)


def test_check_detects_unlisted_material_and_yield_outlier():
    materials = {name: entry for name, entry in MATERIALS.items() if name != "stone"}
    warnings = get_check_warnings(make_lab_table(), materials=materials)
    assert "Look for an unlisted material" in warnings
    assert "Not under materials" in warnings
    table = make_lab_table()
    table.loc[:2, "stone"] -= 300
    assert "Check lines 2, 3, 4: the yield" in get_check_warnings(table)


def test_negative_rest_amount_is_rejected():
    materials = MATERIALS | {"grit": {"kind": "fine", "amount": "rest"}}
    with pytest.raises(SpecError, match=r"materials.grit: its amount is below zero on lines .* no room"):
        Experiment(make_lab_spec(materials=materials), data=make_lab_table())


def test_production_record_in_wrong_unit_is_rejected():
    outputs = {"strength": {"unit": "psi", "production": {"sd": 3.5, "tests": 30}}}
    with pytest.raises(SpecError, match="Give it in psi"):
        load_spec(make_lab_spec(outputs=outputs, optimize={"require": "aci_301(strength) >= 4000"}))
