"""Frozen extractors that turn a picture into regions. Each loads its libraries only when used."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.extractors.base import DAMAGED_RECORD, Extractor, differences
from paracap.data_shards.extractors.rcnn import VISUAL_GENOME, is_config
from paracap.data_shards.format.records import Identity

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
    name, resolution, regions = options.name, options.resolution, options.regions
    if is_config(name):
        from paracap.data_shards.extractors.rcnn.extractor import RcnnExtractor

        options.allow_only("resolution", "regions", "weights")
        return RcnnExtractor.from_files(name, options.weights, resolution, regions, device)
    if options.weights:
        raise UserError(
            f"--weights does not apply to extractor {name}. Leave it out, or give --extractor a "
            f"detectron2 config: {VISUAL_GENOME}, or a name that ends in .yaml."
        )
    if name == SCENE_EXTRACTOR:
        from paracap.data_shards.extractors.blobs import BlobExtractor

        options.allow_only()
        return BlobExtractor()
    from paracap.data_shards.extractors.detr import DetrExtractor
    from paracap.data_shards.extractors.grid import GridExtractor
    from paracap.data_shards.extractors.pretrained import model_type

    if model_type(name) == "detr":
        options.allow_only("resolution", "regions")
        return DetrExtractor(name, resolution, regions, device)
    options.allow_only("resolution", "grid")
    if resolution is None and name == DEFAULT_EXTRACTOR:
        resolution = DEFAULT_RESOLUTION
    return GridExtractor(name, resolution, options.grid or DEFAULT_GRID, device)


def restore_extractor(
    identity: Identity,
    device: str | None = None,
    name: str | None = None,
    weights: Path | None = None,
) -> Extractor:
    """The extractor that made some features.

    `name` is another place of a hub model, and `weights` the checkpoint of a detectron2 one.
    """
    if identity.get("kind") == "given":
        raise UserError(
            "The model was trained on features that were made elsewhere, so Paracap cannot make "
            "them from a photo. Shard the photos' features with `paracap shards --features`, and "
            "caption those with `paracap evaluate`."
        )
    options = _recorded_options(identity)
    extractor: Extractor
    if identity["kind"] == "detectron2":
        from paracap.data_shards.extractors.rcnn.extractor import RcnnExtractor

        extractor = RcnnExtractor.restore(identity, weights, device)
        place, fix = weights or options.name, "Give --weights the original checkpoint."
    else:
        is_gone = os.path.isabs(options.name) and not os.path.isdir(options.name)
        if not name and (identity.get("local") or is_gone):
            raise UserError(
                f"The model's extractor is a local folder, {options.name}, and Paracap does not "
                "know where that is now. Give --extractor DIR, or in Python extractor=DIR."
            )
        place, fix = name or options.name, "Give --extractor a folder with the original weights."
        extractor = build_extractor(replace(options, name=place), device)
    if different := differences(identity, extractor.identity):
        raise UserError(
            f"{place} is not the extractor that the model was trained on ({identity['name']} as it "
            f"was then); they differ in: {', '.join(different)}. {fix}"
        )
    return extractor


def restore_extractors(
    identities: Sequence[Identity], device: str | None, name: str | None, weights: Path | None
) -> list[Extractor]:
    """For the members of an ensemble. `name` and `weights` must each be of use to one."""
    from_config = [identity.get("kind") == "detectron2" for identity in identities]
    if weights and not any(from_config):
        raise UserError("--weights is for models whose regions come from detectron2. Leave it out.")
    if name and all(from_config):
        raise UserError("The model holds its detector's config. Give --weights, not --extractor.")
    return [restore_extractor(identity, device, name, weights) for identity in identities]


def _recorded_options(identity: Identity) -> ExtractorOptions:
    match {"resolution": None, "grid": None, "regions": None} | identity:
        case {
            "kind": str(),
            "name": str(name),
            "resolution": int() | None as resolution,
            "grid": int() | None as grid,
            "regions": [int(), int()] | None as regions,
        } if regions is None or 0 < regions[0] <= regions[1]:
            return ExtractorOptions(name, resolution, grid, regions and (regions[0], regions[1]))
    raise UserError(DAMAGED_RECORD)
