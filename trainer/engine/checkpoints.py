"""Atomic checkpoints: a file of each rank, and a record that says they are whole."""

import json
import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import (
    PARTIAL,
    check_version,
    file_sha256,
    fingerprint,
    sync,
    write_json,
)
from paracap.trainer.artifacts.locations import whole_checkpoints
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.engine.fragments import ParameterSlices

log = logging.getLogger(__name__)

RECORD = "record.json"
FORMAT, VERSION = "paracap-checkpoint", 1


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    files: dict[Path, ParameterSlices]
    state: dict[str, Any]


class Checkpoints:
    def __init__(self, folder: Path, keep: int, group: ProcessGroup) -> None:
        self._folder, self._keep, self._group = folder, keep, group

    def save(
        self,
        stage: int,
        step: int,
        write: Callable[[Path], ParameterSlices],
        state: Any,
        describe: Callable[[Path, dict[str, ParameterSlices]], None],
    ) -> None:
        """All ranks `write`. Then rank 0 adds the record, renames, and only then prunes.

        Before that, rank 0 lets `describe` add files, given each rank's file and its slices.
        """
        final = self._path(stage, step)
        temporary = final.with_name(final.name + PARTIAL)
        ours = temporary / f"rank{self._group.rank:05d}.safetensors"

        def write_ours() -> tuple[str, dict[str, Any]]:
            slices = write(ours)
            return ours.name, {"sha256": file_sha256(ours), "runs": slices}

        try:
            self._group.on_main(lambda: self._make_room(temporary))
            files = dict(self._group.gather(write_ours))
            slices = {name: facts["runs"] for name, facts in files.items()}
            self._group.on_main(lambda: describe(temporary, slices))
            self._group.on_main(lambda: self._publish(temporary, final, files, state))
        except UserError:
            if self._group.is_main:  # On a full disk, even the logs need that room.
                shutil.rmtree(temporary, ignore_errors=True)
            raise

    def amend(self, stage: int, step: int, state: Any) -> None:
        """Replace the state in a checkpoint's record. Its weights stay as they are."""

        def replace_record() -> None:
            if record := _read_record(folder := self._path(stage, step)):
                _write_record(folder, record["files"], state)

        self._group.on_main(replace_record)

    def newest(self, stage: int) -> Checkpoint | None:
        """Find the stage's newest whole checkpoint. Damaged ones are set aside."""
        folders = self._group.on_main(lambda: whole_checkpoints(self._folder, stage))
        for folder in reversed(folders):
            if found := self._verified(folder):
                return found
        if folders:
            log.warning("No whole checkpoint is left, so the stage starts again from step 0.")
        return None

    def _path(self, stage: int, step: int) -> Path:
        return self._folder / f"stage{stage + 1:02d}-step{step:09d}"

    def _verified(self, folder: Path) -> Checkpoint | None:
        group = self._group
        if record := group.on_main(lambda: _read_record(folder)):
            files = {folder / name: facts for name, facts in record["files"].items()}
            ours = list(files)[group.rank :: group.size]
            if all(group.gather(lambda: all(_has_hash(p, files[p]["sha256"]) for p in ours))):
                slices = {path: facts["runs"] for path, facts in files.items()}
                return Checkpoint(folder, slices, record["state"])
        group.on_main(lambda: _set_aside(folder))
        return None

    def _make_room(self, temporary: Path) -> None:
        for path in self._folder.glob(f"*{PARTIAL}"):
            shutil.rmtree(path)
        temporary.mkdir(parents=True)

    def _publish(self, temporary: Path, final: Path, files: dict[str, Any], state: Any) -> None:
        _write_record(temporary, files, state)
        temporary.rename(final)
        sync(self._folder)
        for old in whole_checkpoints(self._folder)[: -self._keep]:
            shutil.rmtree(old.rename(old.with_name(old.name + PARTIAL)))


def _write_record(folder: Path, files: dict[str, Any], state: Any) -> None:
    record = {"format": FORMAT, "version": VERSION, "files": files, "state": state}
    write_json(folder / RECORD, {**record, "checksum": fingerprint(record)}, indent=None)


def _read_record(folder: Path) -> dict[str, Any] | None:
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    if not isinstance(record, dict) or record.pop("checksum", None) != fingerprint(record):
        return None
    check_version(record["version"], VERSION, folder)  # Damage falls back; this must not.
    return record


def read_state(folder: Path) -> dict[str, Any] | None:
    """Return the state of the loop in a checkpoint, unless its record is damaged."""
    record = _read_record(folder)
    return record and record["state"]


def _has_hash(path: Path, sha256: str) -> bool:
    return path.is_file() and file_sha256(path) == sha256


def _set_aside(folder: Path) -> None:
    aside = folder.with_name(f"damaged-{folder.name}")
    shutil.rmtree(aside, ignore_errors=True)
    log.warning(f"{folder} is damaged. It is kept as {folder.rename(aside).name}.")
