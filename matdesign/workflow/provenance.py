"""Records which table a run was made from, and detects later edits to it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from matdesign.config.document import SettingError, SpecDocument
from matdesign.config.load import LoadedSpec
from matdesign.config.root import Spec
from matdesign.data.reading.files import MAX_BYTES
from matdesign.data.reading.rounds import resolve_table_paths
from matdesign.data.reading.specimens import LabTable, read_table
from matdesign.data.screening.summary import compute_data_hash
from matdesign.errors import MatdesignError
from matdesign.results.directory import RunDirectory, TableFile, hash_bytes, hash_values


def _hash_files(paths: Sequence[Path]) -> str:
    """Return one hash of the files' contents, each read up to just beyond the size limit of a table."""
    hashes = []
    for path in paths:
        with path.open("rb") as file:
            hashes.append(hash_bytes(file.read(MAX_BYTES + 1)))
    return hashes[0] if len(hashes) == 1 else hash_values(*hashes)


def build_table_record(loaded_spec: LoadedSpec, table: LabTable, directory: RunDirectory) -> TableFile | None:
    """Return the data file's hash and its path relative to the run directory, or None if it has no such path."""

    def to_relative_path(path: Path) -> str:
        return Path(os.path.relpath(path.resolve(), directory.path.resolve())).as_posix()

    with suppress(OSError, ValueError):  # such as a table on another drive
        if table.paths and all(path.is_file() for path in table.paths):
            entries = loaded_spec.spec.data.paths
            is_single_file = len(entries) == 1 and table.paths == (loaded_spec.directory / entries[0],)
            base_path = None if is_single_file else to_relative_path(loaded_spec.directory)
            return TableFile(path=to_relative_path(table.paths[0]), digest=_hash_files(table.paths), folder=base_path)
    return None


def load_stored_spec(directory: RunDirectory) -> Spec | None:
    """Return the spec in the manifest of `directory`, or None if it does not validate."""
    with suppress(ValidationError):
        return Spec.model_validate(directory.manifest.spec)
    return None


def find_edited_table(directory: RunDirectory) -> Path | None:
    """Return the path of the run's table if it still exists and its values have changed, not just its bytes."""
    record, spec = directory.manifest.table, load_stored_spec(directory)
    if record is None or spec is None:
        return None
    root = directory.path.resolve()
    path, base_directory = (Path(os.path.normpath(root / part)) for part in (record.path, record.folder or ""))
    if record.folder is None:
        spec = spec.model_copy(update={"data": spec.data.model_copy(update={"path": str(path)})})
    loaded_spec = LoadedSpec(spec, SpecDocument("run.json"), "run", base_directory)
    try:
        if not path.is_file() or _hash_files(resolve_table_paths(loaded_spec)) == record.digest:
            return None
        table = read_table(loaded_spec)
    except OSError:
        return None
    except (MatdesignError, SettingError):
        return path
    return None if compute_data_hash(table) == directory.manifest.data_hash else path
