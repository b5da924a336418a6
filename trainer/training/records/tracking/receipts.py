"""A run's record of what mlflow has received of it, and where."""

from typing import Any

from paracap.data_shards.common.files import read_versioned, write_json
from paracap.trainer.training.records.run_folder import RunFolder

FORMAT, VERSION = "paracap-tracking", 1


class Receipts:
    def __init__(self, run: RunFolder) -> None:
        self._path = run.path / "mlflow.json"
        known: dict[str, Any] = {}
        if self._path.exists():
            known = read_versioned(self._path, FORMAT, VERSION, "Delete it.")
        self.identity: str | None = known.get("identity")
        self.run_id: str | None = known.get("run_id")
        self.files: list[str] = known.get("files", [])
        self.store: str | None = known.get("store")  # Only a SQLite file, which holds no secret.

    def save(self) -> None:
        entries = {key: value for key, value in vars(self).items() if not key.startswith("_")}
        write_json(self._path, {"format": FORMAT, "version": VERSION, **entries})

    def note_file(self, name: str) -> None:
        self.files.append(name)
        self.save()
