"""Tests of the files that a wheel, or an install from a git URL, contains."""

import subprocess
import sys
import zipfile

import pytest

from matdesign.workflow.drafting import EXAMPLE_TABLES, read_example_files
from tests.support import ROOT


def test_wheel_is_complete_and_examples_work_outside_checkout(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel", reason="requires hatchling from the dev extra")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        wheel_files = set(archive.namelist())
        archive.extractall(tmp_path)
    sources = [path.relative_to(ROOT) for path in (ROOT / "matdesign").rglob("*") if path.is_file()]
    expected_files = {path.as_posix() for path in sources if "__pycache__" not in path.parts and path.name[0] != "."}
    assert expected_files - wheel_files == set()
    assert {name.split("/")[0].partition("-")[0] for name in wheel_files} == {"matdesign"}

    script = (
        "from matdesign.workflow.drafting import *; "
        "print(PACKAGE_DIRECTORY, ascii(list(map(read_example_files, EXAMPLE_TABLES))))"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert stdout == f"{tmp_path / 'matdesign'} {list(map(read_example_files, EXAMPLE_TABLES))!a}\n"
