import re

import openpyxl
import pandas as pd
import pytest

from matdesign import Experiment
from tests.support import make_synthetic_table

UNSAFE_NAME = "</script></textarea><img src=x onerror=alert(1)> 強度"
LONG_NAME = "superplasticizer_dosage_by_mass_of_all_the_cementitious_materials"
MOBILE_VIEWPORT = {"width": 390, "height": 844}
EXPAND_ALL_SCRIPT = "document.querySelectorAll('details').forEach(section => section.open = true)"


@pytest.fixture(scope="module")
def edge_case_report(tmp_path_factory):
    frame = make_synthetic_table(16).rename(columns={"y": UNSAFE_NAME, "a": LONG_NAME})
    frame = frame.assign(kind=["=1+1", "{=2+2}"] * 16, c=range(32), d=lambda df: df.c % 5)
    spec = {
        "inputs": {LONG_NAME: {"unit": "%"}, "b": {"unit": "kg/m3"}, "c": {}, "d": {}, "kind": {"categorical": True}},
        "outputs": {UNSAFE_NAME: {"unit": "MPa"}},
        "models": {
            "m": {"type": "kriging"},
            "guess": {"type": "formula", "formula": "b / 15"},
            "surface": {"type": "polynomial"},
        },
        "evaluate": {"folds": 4},
        "optimize": {"require": [f"`{UNSAFE_NAME}` >= 15"], "minimize": "b", "next": 2},
    }
    return Experiment(spec, data=frame, out=tmp_path_factory.mktemp("odd")).run(xlsx=True)


def test_decision_sections_come_first_and_verdict_is_in_viewport(demo_run, open_page):
    page, events = open_page(demo_run[0] / "report.html")
    titles = page.locator("h2").all_inner_texts()
    assert titles[:4] == ["Best mix", "What to cast next", "How good the model is", "Which inputs matter"]
    assert page.evaluate("document.documentElement.scrollHeight") < 5000
    assert "matdesign serve runs/NAME" in page.inner_text("#best-mix")
    assert str(demo_run[0]) not in page.content()
    assert "For strength, cement_aggregate matters most" in page.inner_text("#which-inputs-matter")
    page.set_viewport_size(MOBILE_VIEWPORT)
    verdict_box = page.get_by_text("Verdict:").bounding_box()
    assert verdict_box["y"] + verdict_box["height"] < MOBILE_VIEWPORT["height"]
    assert not events


@pytest.mark.parametrize("name", ["demo", "odd"])
def test_report_embeds_every_figure(name, demo_run, edge_case_report, open_page):
    directory = demo_run[0] if name == "demo" else edge_case_report.parent
    page, _ = open_page(directory / "report.html")
    assert page.locator("img").count() == len(list(directory.rglob("*.png")))
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_contents_link_reveals_its_section(edge_case_report, open_page):
    page, events = open_page(edge_case_report)
    links = page.locator("nav a").all()
    assert len(links) == page.locator("section, details").count()
    for link in links:
        link.click()
        section = page.locator(link.get_attribute("href"))
        assert section.locator("> :nth-child(1)").inner_text() == link.inner_text()
        assert section.locator("> :nth-child(2)").is_visible()
    page.locator("summary").last.click()
    links[-1].click()
    assert page.locator("pre").is_visible()
    assert not events


def test_url_fragment_expands_collapsible_section(demo_run, open_page):
    page, _ = open_page(demo_run[0] / "report.html")
    page.goto(f"{page.url}#leaderboard")
    page.reload()
    assert page.locator("#leaderboard table").is_visible()


def test_collapsible_sections_expand_only_while_printing(demo_run, open_page):
    page, _ = open_page(demo_run[0] / "report.html")
    pdf_bytes = page.pdf()
    assert page.locator("details[open]").count() == 0
    page.evaluate(EXPAND_ALL_SCRIPT)
    assert len(re.findall(rb"/Type /Page\b", pdf_bytes)) == len(re.findall(rb"/Type /Page\b", page.pdf())) > 8


@pytest.mark.parametrize(
    "file", ["report.html", "submittal.html", "optimize/batch.html", "optimize/next_batch.html", None]
)
def test_no_horizontal_overflow_on_mobile(file, demo_run, edge_case_report, open_page):
    page, _ = open_page(demo_run[0] / file if file else edge_case_report)
    page.set_viewport_size(MOBILE_VIEWPORT)
    assert page.evaluate("document.documentElement.scrollWidth") <= MOBILE_VIEWPORT["width"]
    page.evaluate(EXPAND_ALL_SCRIPT)
    assert page.evaluate("document.documentElement.scrollWidth") <= MOBILE_VIEWPORT["width"]


def test_no_horizontal_overflow_in_print(edge_case_report, open_page):
    page, _ = open_page(edge_case_report)
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, within its margins
    page.emulate_media(media="print")
    page.evaluate(EXPAND_ALL_SCRIPT)
    assert page.evaluate("document.documentElement.scrollWidth") <= 700


def test_terms_are_defined_and_numbers_are_rounded_with_units(demo_run, open_page):
    page, _ = open_page(demo_run[0] / "report.html")
    page.evaluate(EXPAND_ALL_SCRIPT)
    definitions = {"SHAP": "A SHAP value is", "Sobol": "Sobol total is", "OBJ": "OBJ blends", "U95": "U95 is"}
    definitions |= {"RMSE": "RMSE is", "linear": "linear is a straight-line fit"}
    for text in page.locator("details, figcaption").all_inner_texts():
        assert [term for term, definition in definitions.items() if term in text and definition not in text] == []
    assert re.search(r"missed strength by [\d.]+ MPa on average", page.inner_text("#how-good-the-model-is"))
    for section_id in ("leaderboard", "importance-and-shap", "nearest-tested-mixes", "table-profile", "kriging"):
        assert "strength (MPa)" in page.inner_text(f"#{section_id}")
    assert "aggregate_size (mm)" in page.inner_text("#what-to-cast-next")
    cells = [cell for cell in page.locator("td").all_inner_texts() if "*" not in cell]  # exclude formulas
    assert [cell for cell in cells if re.search(r"[1-9](\.?\d){5}|\de-\d", cell)] == []


def test_ranges_distinguish_data_boundary_from_failure(demo_run, open_page):
    page, _ = open_page(demo_run[0] / "report.html")
    text = " ".join(page.inner_text("#window-and-trade-offs").split())
    assert "5.9 (edge of data) to 11.6 (edge of data)" in text
    assert re.search(r"water_cement\s+[\d.]+\s+[\d.]+ \(then fails\) to [\d.]+ \(then fails\)", text)
    assert "the edge of the tested mixes, not of passing" in text


def test_best_equation_comes_first_with_copyable_cells(edge_case_report, open_page):
    page, events = open_page(edge_case_report)
    scores = pd.read_csv(edge_case_report.parent / "evaluate/metrics.csv").set_index("model")["rmse"]
    assert scores["surface"] < scores["guess"]
    section_text = page.inner_text("#best-equations")
    expected_phrases = (UNSAFE_NAME, "“surface”", "MPa on average", "in real units", f"{LONG_NAME} (%)")
    assert all(phrase in section_text for phrase in expected_phrases)
    assert not any(phrase in section_text for phrase in ("“guess”", "coded"))
    assert "“guess”" in page.text_content("#other-equations")
    assert "Only the table of coefficients below is coded" in page.text_content("#coefficients-and-anova")
    page.click("textarea")
    selected_text = page.locator("textarea").evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)")
    (file,) = edge_case_report.parent.glob("train/surface/*.tsv")
    assert selected_text == file.read_text("utf-8")
    assert not events


def test_workbook_contains_tables_and_no_formulas(edge_case_report):
    workbook = openpyxl.load_workbook(edge_case_report.with_name("results.xlsx"))
    sheets = dict(workbook["contents"].values)
    assert {"evaluate/metrics.csv", "explain/shap.csv", "data.csv"} <= set(sheets)
    assert {"=1+1", "{=2+2}", UNSAFE_NAME} <= {cell for row in workbook[sheets["data.csv"]].values for cell in row}
    assert not any(cell.data_type == "f" for sheet in workbook for row in sheet.iter_rows() for cell in row)


def test_every_figure_has_svg_version(demo_run):
    figures = list(demo_run[0].rglob("*.png"))
    assert len(figures) > 15
    assert all(b"<svg" in path.with_suffix(".svg").read_bytes() for path in figures)
