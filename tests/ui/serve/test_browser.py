"""End-to-end tests of the served page in Chromium."""

import pandas as pd
import pytest

from matdesign import Experiment, load_model
from matdesign.report.numbers import format_number, format_probability
from tests.support import DEMO_SPEC_PATH, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")

MIXES = {
    "pervious": {"aggregate_size": 8.25, "water_cement": 0.312, "cement_aggregate": 0.27},
    "gradation": {"A": 12, "B": 43.5, "C": 29.5, "D": 15},
    "concrete": {
        **{"cement": 283, "slag": 101, "fly_ash": 0, "water": 171.5, "superplasticizer": 7.2},
        **{"coarse": 1003, "fine": 789, "age": 56},
    },
}
UNSAFE_NAME = "</script><img src=x onerror=alert(1)> " + "強度" * 20


def wait_until_idle(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page


def find_field(page, name):
    return page.locator(".field", has=page.get_by_label(f"Lock {name}", exact=True)).locator("[type=text], select")


def fill_fields(page, mix):
    for name, value in mix.items():
        find_field(page, name).fill(str(value))
    return wait_until_idle(page)


def read_field_values(page, names):
    return {name: float(find_field(page, name).input_value()) for name in names}


def press_button(page, name, expected_text):
    """Activate the button `name` with the Enter key, and wait until `expected_text` appears and the page is idle."""
    page.get_by_role("button", name=name, exact=True).press("Enter")
    page.get_by_text(expected_text).first.wait_for(timeout=120_000)
    return wait_until_idle(page)


def paste_text(page, name, text):
    script = """(box, text) => {
        const clipboardData = new DataTransfer();
        clipboardData.setData("text", text);
        box.dispatchEvent(new ClipboardEvent("paste", {clipboardData, cancelable: true}));
    }"""
    find_field(page, name).evaluate(script, text)
    page.get_by_text("Pasted into").wait_for()
    return wait_until_idle(page)


@pytest.mark.parametrize("name", MIXES)
def test_page_predictions_match_predict(open_run_page, get_run_directory, name):
    page = fill_fields(open_run_page(get_run_directory(name)), MIXES[name])
    model = load_model(get_run_directory(name))
    expected = model.predict(pd.DataFrame([MIXES[name]])).iloc[0]
    assert read_field_values(page, MIXES[name]) == MIXES[name]
    for column in model.pipeline.columns.outputs:
        predicted, lower, upper = (
            format_number(expected[f"{column.name}_{part}"]) for part in ("predicted", "lower", "upper")
        )
        row = page.locator("#outputs tr", has_text=column.name).inner_text()
        assert f"{predicted} {column.unit}" in row
        assert f"{lower} to {upper}" in row
    assert page.inner_text("#headline").endswith(f"{format_probability(expected['probability'])}.")
    assert page.locator("#curves figure").count() == len(MIXES[name])
    assert page.locator("#nearest button").count() == 3


def test_page_shows_cost_co2_and_violated_constraints(open_run_page, get_run_directory):
    mix = MIXES["concrete"] | {"water": 200, "slag": 20}
    page = fill_fields(open_run_page(get_run_directory("concrete")), mix)
    expected = load_model(get_run_directory("concrete")).predict(pd.DataFrame([mix])).iloc[0]
    assert all(
        format_number(expected[f"{name}_predicted"], 4) in page.inner_text("#outputs") for name in ("cost", "co2")
    )
    assert {"0.35 <= water_binder <= 0.5", "slag == 0 or slag >= 50"} <= set(expected["breaks"].split("; "))
    expected_messages = [f"It breaks {constraint}" for constraint in expected["breaks"].split("; ")]
    assert page.locator("#breaks li").all_inner_texts() == expected_messages


def test_slider_changes_only_its_input_and_updates_curves(open_run_page, get_run_directory):
    page = fill_fields(open_run_page(get_run_directory("gradation")), MIXES["gradation"])
    before = page.inner_html("#curves")
    page.get_by_label("Slide A").press("End")
    page.get_by_label("Slide B").press("Home")
    assert read_field_values(wait_until_idle(page), "ABCD") == MIXES["gradation"] | {"A": 100, "B": 0}
    assert page.inner_html("#curves") != before


def test_balance_preserves_locked_and_last_edited_inputs(open_run_page, get_run_directory):
    page = fill_fields(open_run_page(get_run_directory("gradation")), {"D": 0, "C": 31, "B": 40, "A": 50})
    assert "A + B + C + D is 121.0, and should be 100.0" in page.inner_text("#totals")
    page.get_by_label("Lock C").press("Space")
    balanced = read_field_values(press_button(page, "Balance", expected_text="Moved B"), "ABCD")
    assert balanced == {"A": 50, "B": 19, "C": 31, "D": 0}
    assert not page.inner_text("#breaks")


def test_balance_adjusts_sand_to_meet_yield(open_run_page, get_run_directory):
    mix = MIXES["concrete"] | {"fine": 700}
    page = fill_fields(open_run_page(get_run_directory("concrete")), mix | {"age": 56})
    assert "should be" in page.inner_text("#totals")
    balanced = read_field_values(press_button(page, "Balance", expected_text="Moved fine."), mix)
    assert balanced | {"fine": 700} == mix
    assert "should be" not in page.inner_text("#totals")


def test_extrapolated_probability_is_shown_with_warning(open_run_page, get_run_directory):
    page = fill_fields(open_run_page(get_run_directory("pervious")), {"aggregate_size": 25})
    assert "beyond the tested mixes" in page.inner_text("#headline")
    assert "only a guess" in page.inner_text("#headline")
    assert "Outside the tested 5.876 to 11.645" in page.inner_text("#fields")


@pytest.mark.parametrize(("text", "message"), [("0.3O", "is not a number"), ("", "Give a value"), ("-1", "below 0")])
def test_invalid_value_shows_error_and_hides_stale_outputs(open_run_page, get_run_directory, text, message):
    page = fill_fields(open_run_page(get_run_directory("pervious")), {"water_cement": text})
    input_field = find_field(page, "water_cement")
    assert message in page.inner_text(f"#{input_field.get_attribute('aria-describedby')}")
    assert not page.locator("#outputs").is_visible()
    assert fill_fields(page, {"water_cement": "0,31"}).locator("#outputs").is_visible()


@pytest.mark.parametrize(
    "text",
    [
        "8.25\t0.312\t0.27\r\n",
        "8.25\n0.312\n0.27",
        "cement_aggregate_ratio\tid\twater_cement\tmean_aggregate_size_mm\n0.27\tM1\t0.312\t8.25",
        "P9\t1\tP9\t8.25\t0.312\t0.27\t487\t122\t1462\t0.652\t\t\t",
    ],
)
def test_pasted_spreadsheet_row_fills_fields(open_run_page, get_run_directory, text):
    page = paste_text(open_run_page(get_run_directory("pervious")), "water_cement", text)
    assert read_field_values(page, MIXES["pervious"]) == MIXES["pervious"]


def test_best_mix_under_edited_limits_matches_optimize(open_run_page, get_run_directory, tmp_path):
    page = fill_fields(open_run_page(get_run_directory("pervious")), {"water_cement": 0.32})
    page.get_by_label("Requirement 1").fill("strenght >= 10")
    assert 'Did you mean "strength"' in wait_until_idle(page).inner_text("#require")
    page.get_by_label("Requirement 1").fill("strength >= 10")
    page.get_by_label("Lock water_cement").press("Space")
    press_button(wait_until_idle(page), "Find the best mix", expected_text="Verdict:")
    overrides = {"optimize.require.0": "strength >= 10", "optimize.fixed": {"water_cement": 0.32}, "optimize.next": 0}
    summary = Experiment(DEMO_SPEC_PATH, out=tmp_path, overrides=overrides).summary("optimize")
    expected = {entry["name"]: entry["value"] for entry in summary["settings"][:3]}
    assert read_field_values(page, MIXES["pervious"]) == expected
    assert f"Verdict: {summary['verdict']}." in page.inner_text("#best")


def test_pinned_mixes_are_compared_and_export_batch_sheets(open_run_page, get_run_directory):
    filled_page = fill_fields(open_run_page(get_run_directory("concrete")), MIXES["concrete"])
    page = press_button(filled_page, "Pin this mix", expected_text="as mix 1")
    press_button(fill_fields(page, {"cement": 310}), "Pin this mix", expected_text="as mix 2")
    assert page.locator("#pins tr", has_text="cement").first.locator("td").all_inner_texts() == ["283", "310"]
    with page.expect_download() as csv_download:
        page.get_by_role("button", name="Download as CSV").click()
    # 27 kg more cement is 8.6 L more, so the second mix is scaled down to a cubic metre.
    assert pd.read_csv(csv_download.value.path()).query("material == 'cement'")["design"].tolist() == [283, 307.8]
    with page.expect_download() as sheets_download:
        page.get_by_role("button", name="Download batch sheets").click()
    assert sheets_download.value.path().read_text("utf-8").count("<h1>Batch sheet, mix") == 2


def test_models_categories_and_unsafe_names_render_on_mobile(open_run_page, tmp_path):
    frame = make_synthetic_table(16).rename(columns={"y": UNSAFE_NAME}).assign(kind=["=1+1", "<b>x</b>"] * 16)
    models = {"m": {"type": "kriging"}, "forest": {"type": "forest"}}
    spec = {"inputs": {"a": {}, "b": {}, "kind": {"categorical": True}}, "outputs": [UNSAFE_NAME], "models": models}
    Experiment(spec, data=frame, out=tmp_path).update_stage("train")
    page = fill_fields(open_run_page(tmp_path, width=390), {"a": 0.4, "b": 210})
    find_field(page, "kind").select_option("<b>x</b>")
    page.get_by_label("Model").select_option("forest")
    expected = load_model(tmp_path, "forest").predict(pd.DataFrame([{"a": 0.4, "b": 210, "kind": "<b>x</b>"}]))
    outputs_text = press_button(wait_until_idle(page), "Pin this mix", expected_text="as mix 1").inner_text("#outputs")
    assert UNSAFE_NAME in outputs_text
    assert format_number(expected[f"{UNSAFE_NAME}_predicted"][0]) in outputs_text
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
