"""Store a small run of every model type on synthetic data, which all later versions must load.

Run `python -m tests.stored.store` once for each new format version. Never regenerate an older run.
"""

from pathlib import Path

import pandas as pd

from matdesign import Experiment, load_model
from matdesign.results.directory import FORMAT_VERSION
from matdesign.results.formats import encode_csv
from tests.models.test_contract import MODELS
from tests.support import make_synthetic_table

if __name__ == "__main__":
    output_directory = Path(__file__).with_name(f"format-{FORMAT_VERSION}")
    output_directory.mkdir()
    frame = make_synthetic_table(8, 2).round(3).assign(age=[7, 28] * 8, kind=list("ppqq") * 4)
    frame["y"] += frame["age"] / 8
    frame = frame.assign(k=10 ** (frame["z"] / 2 - 14), ok=1.0 * (frame["z"] > 10))
    frame.loc[5, "z"] *= 10  # a decimal-point outlier
    spec = {
        "inputs": {"a": {}, "b": {}, "age": {}, "kind": {"categorical": True}},
        "derived": {"ratio": "a / b"},
        "outputs": {
            "y": {"bounds": [0, 40]},
            "z": {"rises_with": "b"},
            "k": {},
            "ok": {},
            "cost": {"formula": "2 * b"},
        },
        "models": {name.replace(" ", "_"): model for name, model in MODELS.items()},
    }
    Experiment(spec, data=frame, out=output_directory).train()
    queries = frame[:3].assign(a=[0.2, 0.5, 1.5])
    expected = [load_model(output_directory, name).predict(queries).assign(model=name) for name in spec["models"]]
    (output_directory / "expected.csv").write_bytes(encode_csv(pd.concat(expected)))
    for unused_path in (
        *output_directory.rglob("*.png"),
        *output_directory.rglob("*.svg"),
        *output_directory.rglob("*.py"),
        output_directory / ".lock",
    ):
        unused_path.unlink(missing_ok=True)
