import jsonschema
import pytest
import yaml

from matdesign.config.load import load_spec, parse_overrides
from matdesign.config.root import Spec
from matdesign.errors import SpecError
from tests.support import ROOT

BASE_SPEC = "data: lab.csv\ninputs: [cement, water, age]\noutputs: [strength]\n"


@pytest.fixture
def load_spec_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_and_load(text, *assignments):
        (tmp_path / "lab.yaml").write_text(text, encoding="utf-8")
        return load_spec("lab.yaml", parse_overrides(list(assignments))).spec

    return write_and_load


@pytest.mark.parametrize(
    ("extra_yaml", "message"),
    [
        ("sed: 1", 'lab.yaml, line 4, sed: unknown key. Did you mean "seed"?'),
        ("krige:\n  kernel: gausian", 'line 5, krige.kernel: "gausian" is not allowed. Did you mean "gaussian"?'),
        ("models:\n  m: {type: krigin}", 'Did you mean "kriging"?'),
        (
            "models:\n  m:\n    type: kriging\n    trnd: linear",
            'line 7, models.m.trnd: unknown key. Did you mean "trend"',
        ),
        ("models:\n  m: {}", "give it a type"),
        ("models:\n  ../up: {type: auto}", "becomes a folder"),
        ("models:\n  mean: {type: auto}", "baseline"),
        ("seed: 1\nseed: 2", 'line 5: "seed" is given twice'),
        ("seed: abc", 'must be a whole number, not "abc"'),
        ("seed: [true, a]", 'seed: must be a whole number, not [true, "a"].'),
        ("seed: " + "x" * 200, f'not "{"x" * 79}….'),
        ("derived: {d: true}", "derived.d: must be text, not true."),
        ("krige: {kernel: false}", "krige.kernel: false is not allowed."),
        ("models: {}", "models: must hold at least 1, not 0."),
        ("models: {m: {trend: linear}}", 'models.m: give it a type, as in {type: auto}: {"trend": "linear"} has none.'),
        ("models: {m: {type: }}", "models.m: empty is not a known type."),
        (f"materials: { {f'm{n}': {'kind': 'fine'} for n in range(41)} }", "materials: must hold at most 40, not 41."),
        ("derived:\n  wc: water / cemnt", 'line 5, derived.wc: "cemnt" is not an input or a derived input. Did you'),
        ("derived: {p: q, q: p}", "defined by each other"),
        ("derived: {water: cement}", "more than one"),
        ("derived: {probability: cement}", "clashes"),
        ("constraints:\n  - cement", "compares nothing"),
        ("constraints:\n  - strength > 3", "goes under optimize.require"),
        ("constraints:\n  - `cement` > 3", "line 5: not valid YAML"),
        ("constraints:\n  - `cement` > 3", "double quotes"),
        ("constraints: [cement == 'A']", "cannot be compared with text"),
        ("optimize:\n  require:\n    - strength > 1\n    - strenght > 3", "line 7, optimize.require.1:"),
        ("optimize: {require: [cement > 3]}", "names no output"),
        ("optimize: {require: [strength(water=3) > 3]}", "role age"),
        ("optimize: {minimize: cement, confidence: 90}", "must be less than 1, not 90"),
        ("optimize: {minimize: cement, fixed: {ag: 3}}", 'Did you mean "age"'),
        ("optimize: {confidence: 0.5}", "say what is wanted"),
        ("evaluate: {folds: 1}", "from 2 up"),
        ("expect:\n  - {output: strength, metric: r2}", "give min, max or both"),
        ("krige:\n\tgrid: 3", "not tabs"),
        ("a: &a [*a]", "aliases"),
    ],
)
def test_invalid_spec_is_rejected(load_spec_text, extra_yaml, message):
    with pytest.raises(SpecError) as error:
        load_spec_text(BASE_SPEC + extra_yaml)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({3: 1}, "a key must be text, not 3."),
        ({"inputs": {"a": {"range": [1]}}}, "inputs.a.range.1: this is required: [1] has too few values."),
        ({"inputs": {"a": {"step": float("inf")}}}, "inputs.a.step: must be a finite number, not inf."),
    ],
)
def test_an_error_in_a_mapping_names_the_key_and_the_value(changes, message):
    with pytest.raises(SpecError) as error:
        load_spec({"inputs": ["a"], "outputs": ["y"]} | changes)
    assert message in str(error.value)


@pytest.mark.parametrize("text", ["", "- a", "cement,water\n1,2"])
def test_non_mapping_document_is_rejected(load_spec_text, text):
    with pytest.raises(SpecError, match="a spec is a YAML file"):
        load_spec_text(text)


def test_all_errors_are_reported_in_line_order(load_spec_text):
    with pytest.raises(SpecError) as error:
        load_spec_text("data: x\ninputs:\n  a: {unt: kg}\nouputs: [y]\nconstraints: [b > 1]\nseed: -1\n")
    assert [line.split(",")[1] for line in str(error.value).splitlines()] == [f" line {n}" for n in (3, 4, 5, 6)]


def test_scalars_follow_yaml_1_2(load_spec_text):
    spec = load_spec_text("inputs:\n  a: {step: 1e-3}\n  no: {levels: [no, 1:3]}\n  c:\noutputs: [y]")
    assert spec.inputs["a"].step == 0.001
    assert spec.inputs["no"].levels == ["no", "1:3"]
    assert spec.inputs["no"].has_categories


def test_set_overrides_shorthands_and_list_items(load_spec_text):
    text = BASE_SPEC + "optimize: {require: [strength > 1]}"
    spec = load_spec_text(text, "inputs.water.range=[1, 2]", "data.where=age <= 90", "optimize.require.0=strength >= 5")
    assert spec.inputs["water"].range == (1, 2)
    assert (spec.data.path, spec.data.where) == ("lab.csv", "age <= 90")
    assert spec.optimize.require == ["strength >= 5"]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("evaluate.fold=3", '--set evaluate.fold, evaluate.fold: unknown key. Did you mean "folds"'),
        ("seed", "KEY=VALUE"),
    ],
)
def test_invalid_set_override_is_reported(load_spec_text, assignment, message):
    with pytest.raises(SpecError, match=message):
        load_spec_text(BASE_SPEC, assignment)


@pytest.mark.parametrize(
    "text", [BASE_SPEC, *(path.read_text("utf-8") for path in sorted(ROOT.glob("configs/**/*.yaml")))]
)
def test_schema_accepts_valid_specs_and_rejects_unknown_keys(text):
    validator = jsonschema.Draft202012Validator(Spec.model_json_schema())
    validator.validate(yaml.safe_load(text))
    assert not validator.is_valid(yaml.safe_load(text) | {"sed": 1})
