"""Store a small run on synthetic data whose materials omit fields that later versions require. They must load it.

It was run at commit 6a738fa, as `python -m tests.stored.store_with_materials`. Never regenerate it.
"""

from pathlib import Path

from matdesign import Experiment
from matdesign.results.formats import encode_csv
from tests.materials.support import MATERIALS, make_lab_spec, make_lab_table

if __name__ == "__main__":
    table = make_lab_table(10).rename(columns={"hrwr": "SP%"})
    table["sand"] += 80
    inputs = {name: {} for name in MATERIALS} | {"hrwr": {"column": "SP%"}}
    materials = MATERIALS | {"fibre": {"kind": "fibre", "amount": 2, "price": 1500, "co2": 2}}
    goal = {"require": "strength >= 30", "minimize": "cost"}
    spec = make_lab_spec(inputs=inputs, materials=materials, constraints=["cement >= 300"], optimize=goal, prior="none")
    output_directory = Path(__file__).with_name("materials-2").resolve()
    output_directory.mkdir()
    model = Experiment(spec, data=table, out=output_directory).train()
    (output_directory / "expected.csv").write_bytes(encode_csv(model.predict(table[:12:3])))
    (output_directory / ".lock").unlink(missing_ok=True)
