"""Tests that the stored format is independent of Python identifiers, and matches the runs in tests/stored."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import torch

from matdesign.results.directory import RunDirectory
from matdesign.results.formats import STATE_FILES, decode_state, encode_state
from matdesign.utils.serialization import DEVICE, deserialize, serialize, stored_as
from matdesign.workflow.migration import upgrade_pipeline_state
from matdesign.workflow.stored import load_pipeline
from tests.support import ROOT

MODEL_DIRECTORIES = sorted(path.parent for path in ROOT.glob("tests/stored/*/train/*/model.json"))


@stored_as("lo", "hi")
class Interval(NamedTuple):
    lower: float
    upper: float = 1.0


@stored_as("spans", DEVICE, None)
@dataclass(frozen=True)
class Partition:
    intervals: dict[str, tuple[Interval | None, ...]]
    device: str
    hit_count: int = 0


def flatten_state(state, path=""):
    """Return each leaf of `state` by its path."""
    if isinstance(state, dict | list):
        items = state.items() if isinstance(state, dict) else enumerate(state)
        return {leaf: value for key, item in items for leaf, value in flatten_state(item, f"{path}/{key}").items()}
    return {path: state}


@pytest.mark.parametrize("directory", MODEL_DIRECTORIES, ids=lambda path: f"{path.parents[1].name}/{path.name}")
def test_saving_a_loaded_model_preserves_every_stored_key_and_value(directory):
    run = RunDirectory(directory.parents[1])
    run.load_manifest()
    state = upgrade_pipeline_state(decode_state({name: (directory / name).read_bytes() for name in STATE_FILES}))
    pipeline = load_pipeline(run, directory.name, torch.device("cpu"))
    expected, actual = flatten_state(state), flatten_state(decode_state(encode_state(pipeline.to_state())))
    np.testing.assert_equal({path: actual[path] for path in expected}, expected)


def test_fields_are_stored_under_their_declared_keys():
    state = serialize(Partition({"a": (Interval(0.0, 2.0), None)}, "cuda", hit_count=3))
    assert json.dumps(state) == '{"spans": {"a": [{"lo": 0.0, "hi": 2.0}, null]}}'
    assert deserialize(Partition, state, "cpu") == Partition({"a": (Interval(0.0, 2.0), None)}, "cpu")


def test_missing_key_uses_default_and_unknown_key_is_rejected():
    assert deserialize(Interval, {"lo": 0.5}) == Interval(0.5, 1.0)
    with pytest.raises(ValueError, match=r"unknown keys: \['upper'\]"):
        deserialize(Interval, {"lo": 0.5, "upper": 2.0})


def test_a_class_cannot_be_stored_without_a_key_for_each_field():
    class Undeclared(NamedTuple):
        value: float

    @dataclass(frozen=True)
    class Extended(Partition):
        label: str = ""

    with pytest.raises(TypeError, match="Undeclared cannot be stored"):
        serialize([Undeclared(1.0)])
    with pytest.raises(TypeError, match="Extended has 4 fields, but @stored_as declares 3 keys"):
        serialize(Extended({}, "cpu"))
