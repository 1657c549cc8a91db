import json
from pathlib import Path

import pytest

from matdesign import RunDirectoryError
from matdesign.results.directory import Manifest, RunDirectory, StageRecord, hash_bytes

OLD_FILES = {"stage/kept.csv": b"old", "stage/dropped.csv": b"old"}
NEW_FILES = {"stage/kept.csv": b"new", "stage/added.csv": b"new"}


def commit_stage(path, files, fingerprint, stage="stage"):
    directory = RunDirectory(path)
    digests = {name: hash_bytes(content) for name, content in files.items()}
    record = StageRecord(fingerprint=fingerprint, basis=fingerprint, files=digests)
    with directory.lock_for_writing():
        directory.commit_stage(Manifest(), stage, record, files, {stage: fingerprint})


def read_csv_files(path):
    with RunDirectory(path).lock_for_reading():
        return {file.relative_to(path).as_posix(): file.read_bytes() for file in path.rglob("*.csv")}


@pytest.mark.parametrize("rename_count", range(4))
def test_commit_is_atomic_when_interrupted_at_any_rename(tmp_path, monkeypatch, rename_count):
    commit_stage(tmp_path, OLD_FILES, "1")
    original_replace, allowed_renames = Path.replace, iter(range(rename_count))

    def replace_or_interrupt(path, target):
        if next(allowed_renames, None) is None:
            raise KeyboardInterrupt
        return original_replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_or_interrupt)
        commit_stage(tmp_path, NEW_FILES, "2")
    assert read_csv_files(tmp_path) == (NEW_FILES if rename_count else OLD_FILES)


def test_user_files_are_preserved_and_stale_files_are_moved(tmp_path):
    commit_stage(tmp_path, OLD_FILES, "1")
    (tmp_path / "stage" / "notes.csv").write_bytes(b"mine")
    commit_stage(tmp_path, {"other/new.csv": b"new"}, "2", stage="other")
    stale_files = {f"stale/{name}": content for name, content in OLD_FILES.items()}
    assert read_csv_files(tmp_path) == stale_files | {"stage/notes.csv": b"mine", "other/new.csv": b"new"}
    assert json.loads((tmp_path / "run.json").read_text())["stages"]["stage"]["state"] == "stale"


def test_unrelated_directory_is_rejected_and_unmodified(tmp_path):
    (tmp_path / "thesis.doc").touch()
    with pytest.raises(RunDirectoryError, match="holds other things"):
        commit_stage(tmp_path, OLD_FILES, "1")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.doc"]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("{", "damaged"),
        ('{"format_version": 99}', "newer"),
        ('{"format_version": 1, "stages": {"s": {"fingerprint": "", "files": {"../x": ""}}}}', "damaged"),
    ],
)
def test_invalid_manifest_raises_run_directory_error(tmp_path, manifest, message):
    (tmp_path / "run.json").write_text(manifest)
    with pytest.raises(RunDirectoryError, match=message):
        read_csv_files(tmp_path)
