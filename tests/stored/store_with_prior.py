"""Store small runs with materials and a prior on synthetic data, which all later versions must load.

Run `python -m tests.stored.store_with_prior` once for each new format version. Never regenerate an older run.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from matdesign import Experiment
from matdesign.results.directory import FORMAT_VERSION
from matdesign.results.formats import encode_csv
from tests.materials.support import MATERIALS, make_lab_spec, make_lab_table

if __name__ == "__main__":
    table = make_lab_table(5).assign(age=7, heat=lambda df: df.cement % 3)
    with TemporaryDirectory() as directory:
        make_lab_table(8, seed=1).assign(age=7, heat=1).to_csv(Path(directory, "last.csv"), index=False)
        runs = {"forecast": (table, "concrete"), "outset": (table[:3], "concrete"), "borrowed": (table, "last.csv")}
        for name, (rows, prior) in runs.items():
            output_directory = Path(__file__).with_name(f"prior-{FORMAT_VERSION}-{name}").resolve()
            output_directory.mkdir()
            spec_path = Path(directory, "lab.yaml")
            spec_path.write_text(pd.Series(make_lab_spec(inputs=[*MATERIALS, "age", "heat"], prior=prior)).to_json())
            model = Experiment(spec_path, data=rows, out=output_directory).train()
            predictions = model.predict(table[::4].assign(age=[7, 28, 7, 28]))
            (output_directory / "expected.csv").write_bytes(encode_csv(predictions))
            (output_directory / ".lock").unlink(missing_ok=True)
