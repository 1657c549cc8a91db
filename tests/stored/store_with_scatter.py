"""Store a small run with input-dependent noise on synthetic data, which all later versions must load.

Run `python -m tests.stored.store_with_scatter` once for each new format version. Never regenerate an older run.
"""

from pathlib import Path

from matdesign import Experiment
from matdesign.results.directory import FORMAT_VERSION
from matdesign.results.formats import encode_csv
from tests.support import make_synthetic_table

if __name__ == "__main__":
    exact, noisy = make_synthetic_table(12, 6, noise=0), make_synthetic_table(12, 6)
    table = exact.assign(y=exact["y"] + (noisy["y"] - exact["y"]) * 10 ** exact["a"]).round(3)
    output_directory = Path(__file__).with_name(f"scatter-{FORMAT_VERSION}").resolve()
    output_directory.mkdir()
    spec = {"inputs": ["a", "b"], "outputs": ["y"], "models": {"kriging": {"type": "kriging"}}}
    model = Experiment(spec, data=table, out=output_directory).train()
    assert model.pipeline.noise_models_by_name
    (output_directory / "expected.csv").write_bytes(encode_csv(model.predict(make_synthetic_table(4, 1, seed=1))))
    (output_directory / ".lock").unlink(missing_ok=True)
