"""Store a small run with a shift and failed mixes on synthetic data, which all later versions must load.

Run `python -m tests.stored.store_with_rounds` once for each new format version. Never regenerate an older run.
"""

from pathlib import Path

import pandas as pd

from matdesign import Experiment
from matdesign.results.directory import FORMAT_VERSION
from matdesign.results.formats import encode_csv
from tests.design.campaign.support import sample_mixes, simulate_round

if __name__ == "__main__":
    failed_mixes = sample_mixes(2, 2, 1).assign(strength="too dry")
    table = pd.concat(
        [simulate_round(10, 0).assign(cast=1), simulate_round(4, 1, 0.8).assign(cast=2), failed_mixes.assign(cast=2)]
    )
    spec = {"data": {"round": "cast", "failed": "too dry"}, "inputs": ["cement", "water"], "outputs": ["strength"]}
    output_directory = Path(__file__).with_name(f"rounds-{FORMAT_VERSION}").resolve()
    output_directory.mkdir()
    model = Experiment(spec, data=table, out=output_directory).train()
    assert model.pipeline.shifts
    (output_directory / "expected.csv").write_bytes(encode_csv(model.predict(sample_mixes(4, 3, 1))))
    (output_directory / ".lock").unlink(missing_ok=True)
