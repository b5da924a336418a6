"""Frozen extractors that turn a picture into regions. Each loads its libraries only when used."""

from data_shards.errors import UserError
from data_shards.extractors.base import Extractor, Identity, differences

DEFAULT_EXTRACTOR = "google/siglip-base-patch16-224"
DEFAULT_RESOLUTION = 160  # For the default extractor. Others default to their own size.
DEFAULT_GRID = 4
SCENE_EXTRACTOR = "scenes"


def build_extractor(
    name: str = DEFAULT_EXTRACTOR,
    resolution: int | None = None,
    grid: int | None = None,
    device: str | None = None,
) -> Extractor:
    if name == SCENE_EXTRACTOR:
        from data_shards.extractors.blobs import BlobExtractor

        if resolution or grid:
            raise UserError(f"Extractor '{name}' has no resolution or grid. Leave those flags out.")
        return BlobExtractor()
    from data_shards.extractors.grid import GridExtractor

    if resolution is None and name == DEFAULT_EXTRACTOR:
        resolution = DEFAULT_RESOLUTION
    return GridExtractor(name, resolution, grid or DEFAULT_GRID, device)


def restore_extractor(
    identity: Identity, device: str | None = None, name: str | None = None
) -> Extractor:
    """The extractor that made some features. `name` is another place of the same weights."""
    name = name or identity["name"]
    extractor = build_extractor(name, identity.get("resolution"), identity.get("grid"), device)
    if different := differences(identity, extractor.identity):
        raise UserError(
            f"{name} is not the extractor that the model was trained on ({identity['name']} as it "
            f"was then); they differ in: {', '.join(different)}. "
            "Give --extractor a folder with the original weights."
        )
    return extractor
