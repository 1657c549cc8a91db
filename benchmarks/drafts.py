"""Score the spec that `init` drafts for each table: unchanged, with shuffled columns, and with anonymized headers."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.suite import BenchmarkCase, build_suite_parser, iter_cases
from matdesign.data.draft.roles import DeclaredRoles
from matdesign.workflow.drafting import propose_spec


def score_draft(case: BenchmarkCase, directory: Path, seed: int | None, *, anonymize: bool) -> dict[str, object]:
    """Return whether the draft uses an output as an input, and the fraction of the true inputs that it finds.

    `seed` shuffles the columns; None keeps their order.
    """
    frame = pd.read_csv(case.spec["data"], dtype=str, keep_default_na=False)
    order = list(frame) if seed is None else np.random.default_rng(seed).permutation(list(frame)).tolist()
    headers = {(f"c{index}" if anonymize else header): header for index, header in enumerate(order)}
    frame[order].set_axis(list(headers), axis=1).to_csv(directory / "lab.csv", index=False)
    spec = yaml.safe_load(propose_spec(directory / "lab.csv", directory / "lab.yaml", DeclaredRoles([], []), {}).text)
    input_headers = {headers.get(entry.get("column", name)) for name, entry in (spec["inputs"] or {}).items()}
    input_headers |= {headers.get(name) for name in spec.get("derived", ())}
    return {
        "headers": "anonymized" if anonymize else "original",
        "order": "original" if seed is None else "shuffled",
        "leaks": bool(input_headers & set(case.spec["outputs"])),
        "found": len(input_headers & set(case.spec["inputs"])) / len(case.spec["inputs"]),
    }


def main() -> None:
    parser = build_suite_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        results = pd.DataFrame(
            score_draft(case, Path(directory), seed, anonymize=anonymize)
            for case in iter_cases(arguments.suite, arguments.tables)
            for anonymize in (False, True)
            for seed in (None, *range(arguments.seeds))
        )
    summary = {"drafts": ("leaks", "size"), "leaks": ("leaks", "sum"), "inputs found": ("found", "mean")}
    print(results.groupby(["headers", "order"], sort=False).agg(**summary).round(2).to_string())


if __name__ == "__main__":
    main()
