"""Atomic checkpoints: DeepSpeed's files, with a record of ours that says they are whole."""

import json
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from data_shards.errors import UserError
from data_shards.files import PARTIAL, read_versioned, sync, write_json
from trainer.training.world import World

log = logging.getLogger(__name__)

RECORD = "record.json"
FORMAT, VERSION = "paracap-checkpoint", 1


class Checkpoints:
    def __init__(self, folder: Path, keep: int, layout: dict[str, Any], world: World) -> None:
        """`layout` is what DeepSpeed's files depend on: ranks, ZeRO stage, precision."""
        self._folder, self._keep, self._layout, self._world = folder, keep, layout, world

    def save(self, stage: int, step: int, write: Callable[[Path], None], state: Any) -> None:
        """All ranks `write`. Then rank 0 adds the record, renames, and only then prunes."""
        final = self._folder / f"stage{stage + 1:02d}-step{step:09d}"
        temporary = final.with_name(final.name + PARTIAL)
        self._world.on_main(lambda: self._make_room(temporary))
        self._world.gather(lambda: _write_whole(write, temporary))
        self._world.on_main(lambda: self._publish(temporary, final, state))

    def newest(self, stage: int) -> tuple[Path, Any] | None:
        """The stage's newest whole checkpoint and its state. Rank 0 chooses for all."""
        return self._world.on_main(lambda: self._choose(stage))

    def _published(self, pattern: str = "stage*") -> list[Path]:
        return sorted(path for path in self._folder.glob(pattern) if path.suffix != PARTIAL)

    def _make_room(self, temporary: Path) -> None:
        for path in self._folder.glob(f"*{PARTIAL}"):
            shutil.rmtree(path)
        temporary.mkdir(parents=True)

    def _publish(self, temporary: Path, final: Path, state: Any) -> None:
        files = {path.name: path.stat().st_size for path in temporary.iterdir()}
        for name in files:
            sync(temporary / name)
        record = {"layout": self._layout, "files": files, "state": state}
        write_json(temporary / RECORD, {"format": FORMAT, "version": VERSION, **record})
        temporary.rename(final)
        sync(self._folder)
        for old in self._published()[: -self._keep]:
            shutil.rmtree(old.rename(old.with_name(old.name + PARTIAL)))

    def _choose(self, stage: int) -> tuple[Path, Any] | None:
        for folder in reversed(self._published(f"stage{stage + 1:02d}-*")):
            record = _whole_record(folder)
            if record is None:
                aside = folder.with_name(f"damaged-{folder.name}")
                shutil.rmtree(aside, ignore_errors=True)
                log.warning(f"{folder} is damaged. It is kept as {folder.rename(aside).name}.")
            elif record["layout"] != self._layout:
                raise UserError(
                    f"{folder} was saved with {_spelt(record['layout'])}, and cannot resume with "
                    f"{_spelt(self._layout)}. Use the earlier settings, or another --out."
                )
            else:
                return folder, record["state"]
        return None


def _write_whole(write: Callable[[Path], None], folder: Path) -> None:
    try:
        write(folder)
    except RuntimeError as error:  # This is how torch.save reports a full disk.
        raise UserError(
            f"Cannot write {folder} ({str(error).splitlines()[0]}). Free some space, and run the "
            "same command again: it resumes from the last whole checkpoint."
        ) from None


def _whole_record(folder: Path) -> dict[str, Any] | None:
    try:
        json.loads((folder / RECORD).read_bytes())  # Damage falls back; a newer version must not.
        record = read_versioned(folder / RECORD, FORMAT, VERSION, "Delete that checkpoint.")
        sizes = {name: (folder / name).stat().st_size for name in record["files"]}
    except (FileNotFoundError, ValueError):
        return None
    return record if sizes == record["files"] else None


def _spelt(layout: dict[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in layout.items())
