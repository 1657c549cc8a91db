"""End-to-end tests of the mixes, batch sheets and pages produced from a table with materials."""

import io

import numpy as np
import pandas as pd
import pytest
import yaml

from matdesign import Experiment, SpecError, load_model, plan
from matdesign.report.design import SHORT_FRONT_NOTE, build_optimize_chapter
from matdesign.report.numbers import ColumnUnits
from tests.materials.support import (
    LB_YD3_PER_KG_M3,
    MATERIALS,
    PSI_PER_MPA,
    compute_liters,
    make_lab_spec,
    make_lab_table,
)

pytestmark = pytest.mark.usefixtures("blank_figures")

approx = pytest.approx
GOAL = {"require": ["aci_301(strength) >= 30"], "minimize": "co2", "grid": 15}
CURRENT_MIX = {"cement": 380, "pfa": 0, "water": 165, "hrwr": 2.5, "sand": 800, "stone": 1040}
TABLE = make_lab_table()
MATERIAL_LITERS = 980  # 1 m³ minus 2 % of air


def create_experiment(directory, table=TABLE, goal=None, **overrides):
    return Experiment(make_lab_spec(optimize=GOAL | (goal or {}), **overrides), data=table, out=directory)


@pytest.fixture(scope="module")
def completed_run(tmp_path_factory):
    materials = MATERIALS | {"pfa": MATERIALS["pfa"] | {"least": 30}}
    goal = {"next": 3, "current": CURRENT_MIX}
    experiment = create_experiment(tmp_path_factory.mktemp("run"), goal=goal, materials=materials)
    experiment.run()
    return experiment


def test_best_mix_meets_required_average_strength(completed_run):
    best = completed_run.optimize().iloc[0]
    assert 38.3 < 120 / 9 ** (best.water / (best.cement + 0.4 * best.pfa)) < 41
    assert completed_run.summary("optimize")["verdict"] == "supported"


@pytest.mark.parametrize(
    "file",
    ["optimize/best", "optimize/next", "optimize/confidence", "optimize/window", "explain/sweeps", "krige/surface"],
)
def test_every_output_mix_fills_one_cubic_meter(completed_run, file):
    assert (compute_liters(completed_run.read(f"{file}.csv")) - MATERIAL_LITERS).abs().max() < 0.15


def test_ingredient_is_zero_or_at_least_its_minimum(completed_run):
    pfa = pd.concat([completed_run.read(f"optimize/{name}.csv").pfa for name in ("best", "next", "window")])
    assert ((pfa == 0) | (pfa >= 30)).all()


def test_sweep_adjusts_only_aggregate_to_keep_yield(completed_run):
    sweeps = completed_run.read("explain/sweeps.csv")
    for swept_input, rows in sweeps.groupby("swept_input"):
        assert set(rows[list(MATERIALS)].nunique().loc[lambda n: n > 1].index) - {swept_input} in ({"sand"}, {"stone"})


def test_batch_sheets_match_predicted_mixes(completed_run):
    best, sheet = completed_run.optimize().iloc[0], completed_run.read("optimize/batch.csv").set_index("material")
    assert list(sheet.columns[:4]) == ["design", "corrected", "trial", "litres"]
    assert sheet.design.to_dict() == best[list(MATERIALS)].to_dict()
    assert sheet.co2.sum() == approx(best.co2_predicted, abs=0.01)
    batches = completed_run.read("optimize/next_batch.csv").pivot(index="mix", columns="material", values="design")
    next_mixes = completed_run.read("optimize/next.csv")[list(MATERIALS)].drop_duplicates()
    np.testing.assert_allclose(batches[list(MATERIALS)], next_mixes)


def test_the_stored_model_computes_cost_and_volume(completed_run):
    (row,) = load_model(completed_run.out).predict(pd.DataFrame([CURRENT_MIX])).to_dict("records")
    expected = ((53.2 + 5 + 36.8) * MATERIAL_LITERS / compute_liters(CURRENT_MIX), compute_liters(CURRENT_MIX) + 20)
    assert (row["cost_predicted"], row["volume_predicted"]) == approx(expected, rel=0.002)


def test_current_mix_comparison_reports_savings_and_probability(completed_run, tmp_path):
    best, comparison = completed_run.optimize().iloc[0], completed_run.summary("optimize")["current"]
    savings = {change["name"]: change["saved"] for change in comparison["changes"]}
    assert savings["co2"] == approx(326.8 + 3.75 + 9.2 - best.co2_predicted)
    assert comparison["no_weaker"] < 0.01  # the current mix has a strength of 46 MPa
    for current, probability in (
        (best[list(MATERIALS)].to_dict(), 0.5),
        (CURRENT_MIX | {"cement": 260, "sand": 900}, 1),
    ):
        experiment = Experiment(
            completed_run.spec.model_dump(exclude_unset=True),
            data=TABLE,
            out=tmp_path,
            overrides={"optimize.current": current},
        )
        assert experiment.summary("optimize")["current"]["no_weaker"] == approx(probability, abs=0.03)


def test_moisture_change_does_not_retrain(tmp_path):
    first = create_experiment(tmp_path)
    first.optimize()
    dry = first.read("optimize/batch.csv").set_index("material")
    second = create_experiment(tmp_path, materials=MATERIALS | {"sand": MATERIALS["sand"] | {"moisture": 6}})
    second.optimize()
    wet = second.read("optimize/batch.csv").set_index("material")
    assert "train" not in second.runner.executed_stages
    assert wet.design.equals(dry.design)
    assert wet.corrected["sand"] == approx(dry.design["sand"] * 1.06 / 1.012, abs=0.05)


def test_production_record_changes_best_mix(tmp_path):
    baseline = create_experiment(tmp_path).optimize().iloc[0]
    outputs = {"strength": {"unit": "MPa", "production": {"sd": 2, "tests": 30}}}
    best = create_experiment(tmp_path, outputs=outputs).optimize()
    assert best.strength_predicted[0] < baseline.strength_predicted - 4


def test_the_same_table_in_us_units_gives_the_same_mix(completed_run, tmp_path):
    table = TABLE.assign(strength=TABLE.strength * PSI_PER_MPA, **(TABLE[list(MATERIALS)] * LB_YD3_PER_KG_M3))
    inputs = {name: {"unit": "lb/yd3"} for name in MATERIALS}
    goal = {"require": ["aci_301(strength) >= 30 MPa"]}
    experiment = create_experiment(tmp_path, table, goal, inputs=inputs, outputs={"strength": {"unit": "psi"}})
    us_best = experiment.optimize().iloc[0]
    best = completed_run.optimize().iloc[0]
    assert us_best.co2_predicted / 0.764555 == approx(best.co2_predicted, rel=0.01)
    for name in ("cement", "water", "sand", "stone"):
        assert us_best[name] / LB_YD3_PER_KG_M3 == approx(best[name], rel=0.03)


@pytest.mark.parametrize(
    ("overrides", "volume", "tolerance"),
    [
        ({"batch": {"air": 2, "yield": "1.005 m3"}}, 985, 0.1),
        ({"constraints": ["volume == 995"]}, 975, 0.5 / 2.7),  # stone, rounded to 1 kg, may be the balance
        ({"constraints": ["volume >= 1005"]}, 990, 5.01),  # from 985 L to the largest tested volume
        ({"constraints": ["volume >= 900"]}, MATERIAL_LITERS, 0.15),
        ({"inputs": {name: {"step": 0.5 if name == "hrwr" else 5} for name in MATERIALS}}, MATERIAL_LITERS, 1),
        ({"goal": {"fixed": {"sand": 820}}}, MATERIAL_LITERS, 0.25),
        ({"goal": {"fixed": {"sand": 820, "stone": 1040}}}, MATERIAL_LITERS, 0.25),
        ({"constraints": ["sand / (sand + stone) == 0.44"]}, MATERIAL_LITERS, 0.3),
        ({"derived": {"volume": "cement + pfa"}}, MATERIAL_LITERS, 0.15),
    ],
)
def test_yield_is_enforced_under_spec_variants(tmp_path, overrides, volume, tolerance):
    best = create_experiment(tmp_path, **overrides).optimize().iloc[0]
    assert compute_liters(best) == approx(volume, abs=tolerance)
    assert "inputs" not in overrides or best.sand % 5 == 0


def test_free_yield_stays_within_tested_volume_range(tmp_path):
    experiment = create_experiment(tmp_path, goal={"minimize": "cost"}, batch={"air": 2, "yield": "free"})
    volume = compute_liters(experiment.optimize().iloc[0])
    assert abs(volume - MATERIAL_LITERS) > 5
    assert compute_liters(TABLE).min() <= volume <= compute_liters(TABLE).max()


def test_yield_too_small_for_aggregate_is_rejected(tmp_path):
    with pytest.raises(SpecError, match=r'batch.yield: .* leave no room for "sand"'):
        create_experiment(tmp_path, batch={"yield": 700}).check()


def test_wrong_mass_unit_downgrades_verdict(tmp_path):
    table = TABLE.assign(**(TABLE[list(MATERIALS)] * LB_YD3_PER_KG_M3))
    summary = create_experiment(tmp_path, table).summary("optimize")
    assert summary["verdict"] == "trial batch first"
    assert any("look like lb/yd3" in warning for warning in summary["doubts"])


@pytest.mark.parametrize("price", [0.001, 1])
def test_weights_select_pareto_point(tmp_path, price):
    materials = MATERIALS | {"pfa": MATERIALS["pfa"] | {"price": 0.2}}  # expensive, so cost and CO2 conflict
    goal = {"minimize": ["cost", "co2"], "weights": {"co2": price}}
    experiment = create_experiment(tmp_path, goal=goal, materials=materials)
    best, front = experiment.optimize().iloc[0], experiment.read("optimize/pareto.csv")
    front_minimum = (front.cost_predicted + price * front.co2_predicted).min()
    assert best.cost_predicted + price * best.co2_predicted == approx(front_minimum)
    assert (best.pfa > 60) == (price == 1)
    assert "short_front" not in experiment.summary("optimize")


def test_correlated_objectives_report_no_trade_off(tmp_path):
    result = create_experiment(tmp_path, goal={"minimize": ["cement", "co2"]}).get_results("optimize").optimize
    assert SHORT_FRONT_NOTE in result.figures["optimize/pareto.png"]
    chapter = build_optimize_chapter(result, ColumnUnits())
    assert SHORT_FRONT_NOTE in [getattr(block, "text", "") for block in chapter.blocks]


RANGES = {"cement": [250, 400], "pfa": [0, 100], "water": [150, 190], "hrwr": [1, 4], "stone": [1000, 1100]}
PLAN_INPUTS = {name: {"range": limits} for name, limits in RANGES.items()}


@pytest.mark.parametrize("design", ["space_filling", "d_optimal", "orthogonal", "central_composite", "box_behnken"])
@pytest.mark.parametrize(("sand", "tolerance"), [({}, 0.2), ({"range": [500, 1100]}, 0.2), ({"step": 5}, 1)])
def test_planned_mixes_fill_one_cubic_meter(design, sand, tolerance):
    sheet = plan(make_lab_spec(inputs=PLAN_INPUTS | {"sand": sand}, plan={"design": design}))
    assert (compute_liters(sheet) - 980).abs().max() <= tolerance
    assert np.allclose(sheet.sand / sand.get("step", 0.1), (sheet.sand / sand.get("step", 0.1)).round())
    batches = pd.DataFrame(sheet.attrs["batch"]).pivot(index="mix", columns="material", values="design")
    np.testing.assert_allclose(batches.loc[sheet.mix, list(MATERIALS)], sheet[list(MATERIALS)])


def test_mixture_design_fills_one_cubic_meter():
    spec = make_lab_spec(inputs=PLAN_INPUTS | {"sand": {}}, constraints=["cement + pfa == 380"])
    sheet = plan(spec | {"plan": {"design": "mixture", "fixed": {"hrwr": 2, "stone": 1050}}})
    assert (compute_liters(sheet) - 980).abs().max() <= 0.2
    assert (sheet.cement + sheet.pfa == 380).all()


def test_plan_without_volume_for_sand_is_rejected():
    with pytest.raises(SpecError, match='no room for "sand"'):
        plan(make_lab_spec(inputs=PLAN_INPUTS | {"sand": {}, "stone": {"range": [2100, 2200]}}))


def test_plan_command_writes_batch_sheets(cli, tmp_path):
    spec = make_lab_spec(inputs=PLAN_INPUTS | {"sand": {}}, plan={"mixes": 5})
    (tmp_path / "lab.yaml").write_text(yaml.safe_dump(spec))
    result = cli("plan", tmp_path / "lab.yaml")
    assert "sand closes the volume" in result.stderr
    assert cli("plan", tmp_path / "lab.yaml", "-o", tmp_path / "lab.csv").exit_code == 0
    assert pd.read_csv(tmp_path / "lab.csv").equals(pd.read_csv(io.StringIO(result.stdout)))
    assert len(pd.read_csv(tmp_path / "lab_batch.csv")) == 5 * len(MATERIALS)
    assert (tmp_path / "lab_batch.html").read_text("utf-8").count("Batch sheet, mix") == 5 + 1  # 1 in the title


def test_plan_warns_about_implausible_units():
    inputs_in_pounds = {
        "cement": {"range": [450, 700]},
        "water": {"range": [250, 320]},
        "stone": {"range": [1000, 1800]},
    }
    sheet = plan(make_lab_spec(inputs=PLAN_INPUTS | inputs_in_pounds | {"sand": {}}))
    assert "leave sand from" in " ".join(sheet.attrs["notes"])
    other_inputs = {"water": {"range": [0.35, 0.55]}, "sand": {}, "silica_fume": {"range": [10, 40]}}
    notes = " ".join(plan(make_lab_spec(inputs=PLAN_INPUTS | other_inputs)).attrs["notes"])
    assert "water/binder of 0.0" in notes
    assert "cost and CO2: silica_fume" in notes


def test_constant_aggregates_do_not_make_binder_fill_volume(tmp_path):
    table = TABLE.assign(sand=830, stone=1040)
    experiment = create_experiment(tmp_path, table, {"require": "strength >= 25", "minimize": "cost"})
    best, sheet = experiment.optimize().iloc[0], experiment.read("optimize/batch.csv").set_index("material")
    assert compute_liters(best) < compute_liters(table).median() - 10  # on the table's basis, before scaling
    assert sheet.litres.sum() == approx(MATERIAL_LITERS, abs=0.1)
    assert sheet.design["cement"] / sheet.design["stone"] == approx(best.cement / 1040, rel=1e-3)
    assert sheet.cost.sum() == approx(best.cost_predicted, abs=0.05)


@pytest.mark.parametrize(
    ("omitted", "message"), [(["pfa"], "Not under"), (["sand", "stone"], "No aggregate is listed")]
)
def test_unlisted_material_prevents_supported_verdict(tmp_path, omitted, message):
    materials = {name: entry for name, entry in MATERIALS.items() if name not in omitted}
    experiment = create_experiment(tmp_path, goal={"next": 1}, materials=materials)
    assert experiment.summary("optimize")["verdict"] != "supported"
    for page in ("submittal.html", "optimize/batch.html", "optimize/next_batch.html"):
        assert message in (tmp_path / page).read_text("utf-8")
