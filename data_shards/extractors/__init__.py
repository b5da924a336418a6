"""Frozen extractors that turn a picture into regions. Each loads its libraries only when used."""

from dataclasses import dataclass
from pathlib import Path

from data_shards.errors import UserError
from data_shards.extractors.base import Extractor, Identity, differences

DEFAULT_EXTRACTOR = "google/siglip-base-patch16-224"
DEFAULT_RESOLUTION = 160  # For the default extractor. Others default to their own size.
DEFAULT_GRID = 4
SCENE_EXTRACTOR = "scenes"


@dataclass(frozen=True)
class ExtractorOptions:
    """What users choose. None is the extractor's own default."""

    name: str = DEFAULT_EXTRACTOR
    resolution: int | None = None
    grid: int | None = None
    regions: tuple[int, int] | None = None  # The fewest and the most boxes of a picture.
    weights: Path | None = None

    def allow_only(self, *applicable: str) -> None:
        for flag, value in vars(self).items():
            if flag not in ("name", *applicable) and value is not None:
                raise UserError(f"--{flag} does not apply to extractor {self.name}. Leave it out.")


def build_extractor(options: ExtractorOptions, device: str | None = None) -> Extractor:
    name, resolution = options.name, options.resolution
    if name == SCENE_EXTRACTOR:
        from data_shards.extractors.blobs import BlobExtractor

        options.allow_only()
        return BlobExtractor()
    from data_shards.extractors.grid import GridExtractor

    options.allow_only("resolution", "grid")
    if resolution is None and name == DEFAULT_EXTRACTOR:
        resolution = DEFAULT_RESOLUTION
    return GridExtractor(name, resolution, options.grid or DEFAULT_GRID, device)


def restore_extractor(
    identity: Identity, device: str | None = None, name: str | None = None
) -> Extractor:
    """The extractor that made some features. `name` is another place of the same weights."""
    if identity["kind"] == "given":
        raise UserError(
            "The model was trained on features that were made elsewhere, so Paracap cannot make "
            "them from a photo. Shard the photos' features with `paracap shards --features`, and "
            "caption those with `paracap evaluate`."
        )
    name = name or identity["name"]
    options = ExtractorOptions(name, identity.get("resolution"), identity.get("grid"))
    extractor = build_extractor(options, device)
    if different := differences(identity, extractor.identity):
        raise UserError(
            f"{name} is not the extractor that the model was trained on ({identity['name']} as it "
            f"was then); they differ in: {', '.join(different)}. "
            "Give --extractor a folder with the original weights."
        )
    return extractor
