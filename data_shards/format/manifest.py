"""Read and write manifest.json, which says what a folder of shards holds and how it was made."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import fingerprint, read_versioned, write_json
from paracap.data_shards.format.records import Identity, ImageId

MANIFEST = "manifest.json"
LEFT_OUT_REPORT = "left_out.jsonl"
OVERLAP_REPORT = "in_two_splits.jsonl"
FORMER_SPLITS = "former_splits.json"
PREVIEWS = 12  # Of the first images of each split, for `inspect --html` and training's pictures.
FORMAT, VERSION = "paracap-shards", 1
REBUILD = "Copy it again, or run the same `paracap shards` command again, which rebuilds it."


@dataclass(frozen=True, slots=True)
class Shard:
    file: str
    index: str
    images: int
    captions: int
    bytes: int
    sha256: str

    @property
    def stem(self) -> str:
        return self.file.removesuffix(".tar")

    def is_sound(self) -> bool:
        """Check the fields' types and the files' names, since a manifest may come from anyone."""
        names, counts = (self.file, self.index), (self.images, self.captions, self.bytes)
        return (
            all(isinstance(name, str) and name.isprintable() and name.strip(".") for name in names)
            and all(isinstance(count, int) and count >= 0 for count in counts)
            and isinstance(self.sha256, str)
        )


@dataclass
class Manifest:
    extractor: Identity | None  # None where the samples are text alone.
    source: str  # A hash of the captions, ids and splits.
    shard_size: int
    complete: bool = False
    splits: dict[str, list[Shard]] = field(default_factory=dict)
    left_out: dict[str, int] = field(default_factory=dict)

    @property
    def fingerprint(self) -> str:
        return fingerprint({name: [s.sha256 for s in self.splits[name]] for name in self.splits})

    @property
    def stems(self) -> set[str]:
        return {shard.stem for shards in self.splits.values() for shard in shards}

    def save(self, folder: Path, writer: str = "") -> None:
        document = {"format": FORMAT, "version": VERSION, **asdict(self)}
        write_json(folder / MANIFEST, document, writer=writer)


def preview_path(folder: Path, image_id: ImageId) -> Path:
    return folder / "previews" / f"{fingerprint(image_id)}.jpg"


def read_manifest(folder: Path, *, unfinished: bool = False) -> Manifest:
    path = folder / MANIFEST
    fix = "Name a folder that `paracap shards` made."
    document: dict[str, Any] = read_versioned(path, FORMAT, VERSION, fix)
    del document["format"], document["version"]
    try:
        splits = {
            name: [Shard(**shard) for shard in shards]
            for name, shards in document.pop("splits").items()
        }
        manifest = Manifest(**document, splits=splits)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({error}). Copy it again.") from None
    for shard in (shard for shards in splits.values() for shard in shards):
        if not shard.is_sound():
            raise UserError(f"{path} is damaged ({shard!a}). Copy it again.")
        for name in (shard.file, shard.index):
            if Path(name).name != name:
                raise UserError(f"{path} names '{name}', outside its folder. Copy it again.")
    if not manifest.complete and not unfinished:
        raise UserError(f"{folder} is unfinished. Run the same `paracap shards` command again.")
    return manifest
