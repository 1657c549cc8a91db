"""Measure the latency of `matdesign serve` for an input change, curves included, and for a new search."""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path
from urllib.request import urlopen

N_UPDATES = 20


def time_request(url: str, payload: dict[str, object]) -> float:
    start = time.perf_counter()
    with urlopen(url, json.dumps(payload).encode()) as response:
        response.read()
    return time.perf_counter() - start


def measure_latencies(url: str) -> str:
    with urlopen(f"{url}setup") as response:
        setup = json.load(response)
    payload = {key: setup[key] for key in ("model", "require", "constraints", "confidence", "mix")} | {"locked": []}
    field = next(field for field in setup["fields"] if not field["categories"])
    values = (field["low"] + (field["high"] - field["low"]) * step / N_UPDATES for step in range(N_UPDATES))
    updates = [time_request(f"{url}view", payload | {"mix": setup["mix"] | {field["name"]: value}}) for value in values]
    search = f"{time_request(f'{url}best', payload):.1f} s" if setup["require"] else "none"
    return f"update {1000 * statistics.median(updates):.0f} ms, at worst {1000 * max(updates):.0f} ms; search {search}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="run directories")
    for run in parser.parse_args().runs:
        command = [sys.executable, "-m", "matdesign", "serve", str(run), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                print(f"{run.name}: {measure_latencies(process.stdout.readline().split()[1])}")
            finally:
                process.terminate()


if __name__ == "__main__":
    main()
