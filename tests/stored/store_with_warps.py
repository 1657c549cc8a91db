"""Store a small `auto` run on synthetic data, whose warps share their processes. All later versions must load it.

Run `python -m tests.stored.store_with_warps` once for each new format version. Never regenerate an older run.
"""

from pathlib import Path

from matdesign import Experiment
from matdesign.results.directory import FORMAT_VERSION
from matdesign.results.formats import encode_csv
from tests.support import make_synthetic_table

if __name__ == "__main__":
    output_directory = Path(__file__).with_name(f"warps-{FORMAT_VERSION}").resolve()
    output_directory.mkdir()
    table = make_synthetic_table(10).round(3)
    model = Experiment({"inputs": ["a", "b"], "outputs": ["y"]}, data=table, out=output_directory).train()
    (output_directory / "expected.csv").write_bytes(encode_csv(model.predict(make_synthetic_table(4, 1, seed=1))))
    (output_directory / ".lock").unlink(missing_ok=True)
