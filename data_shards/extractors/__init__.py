"""Frozen extractors that turn a picture into regions. Each loads its libraries only when used."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.plugins import Registry
from paracap.data_shards.extractors.base import (
    DAMAGED_RECORD,
    PICTURES,
    VISION_LANGUAGE,
    Extractor,
    differences,
)
from paracap.data_shards.extractors.rcnn import VISUAL_GENOME, is_config
from paracap.data_shards.extractors.vision_language.families import FAMILIES
from paracap.data_shards.format.records import Identity

if TYPE_CHECKING:
    from paracap.data_shards.extractors.text_tower import TextTower

DEFAULT_EXTRACTOR = "google/siglip-base-patch16-224"
DEFAULT_RESOLUTION = 160  # For the default extractor. Others default to their own size.
DEFAULT_GRID = 4
SCENE_EXTRACTOR = "scenes"


@dataclass(frozen=True)
class ExtractorOptions:
    """The user's choice of extractor. None stands for the extractor's own default."""

    name: str = DEFAULT_EXTRACTOR
    resolution: int | None = None
    grid: int | None = None
    regions: tuple[int, int] | None = None  # The fewest and the most boxes of a picture.
    weights: Path | None = None
    tiles: bool | None = None
    store: str | None = None  # What a vision-language model's shards hold: vectors or pictures.

    def allow_only(self, *applicable: str) -> None:
        for flag, value in vars(self).items():
            if flag not in ("name", *applicable) and value is not None:
                raise UserError(f"--{flag} does not apply to extractor {self.name}. Leave it out.")


def _scene_extractor(options: ExtractorOptions, device: str | None) -> Extractor:
    from paracap.data_shards.extractors.blobs import BlobExtractor

    options.allow_only()
    return BlobExtractor()


def _picture_store(options: ExtractorOptions, device: str | None) -> Extractor:
    from paracap.data_shards.extractors.pictures import PictureStore

    options.allow_only("resolution", "tiles")
    if options.resolution is None:
        raise UserError(
            f"--extractor {PICTURES} needs a --resolution. To take a model's own, give "
            "--extractor MODEL --store pictures."
        )
    return PictureStore(options.resolution, bool(options.tiles))


# By the name that --extractor takes. Any other name is a model on the hub, a folder or a config.
EXTRACTORS: Registry[Callable[[ExtractorOptions, str | None], Extractor]] = Registry(
    "extractor", {SCENE_EXTRACTOR: _scene_extractor, PICTURES: _picture_store}
)
_FROM_MODEL_FOLDER = (
    "grid",
    "detr",
    VISION_LANGUAGE,
)  # The kinds of identity whose name is a hub model or folder.


def build_extractor(options: ExtractorOptions, device: str | None = None) -> Extractor:
    """Load the extractor that `options` names."""
    name, resolution, regions = options.name, options.resolution, options.regions
    if name in EXTRACTORS.names():
        return _build_registered(options, device)
    if is_config(name):
        from paracap.data_shards.extractors.rcnn.extractor import RcnnExtractor

        options.allow_only("resolution", "regions", "weights")
        return RcnnExtractor.from_files(name, options.weights, resolution, regions, device)
    if options.weights:
        raise UserError(
            f"--weights does not apply to extractor {name}. Leave it out, or give --extractor a "
            f"detectron2 config: {VISUAL_GENOME}, or a name that ends in .yaml."
        )
    from paracap.data_shards.extractors.detr import DetrExtractor
    from paracap.data_shards.extractors.grid import GridExtractor
    from paracap.data_shards.extractors.pretrained import model_type

    if (kind := model_type(name)) in FAMILIES:
        from paracap.data_shards.extractors.vision_language.storing import vision_language_extractor

        options.allow_only("resolution", "tiles", "store")
        tiles = bool(options.tiles)
        return vision_language_extractor(name, resolution, tiles, options.store, device)
    if kind == "detr":
        options.allow_only("resolution", "regions")
        return DetrExtractor(name, resolution, regions, device)
    options.allow_only("resolution", "grid")
    if resolution is None and name == DEFAULT_EXTRACTOR:
        resolution = DEFAULT_RESOLUTION
    return GridExtractor(name, resolution, options.grid or DEFAULT_GRID, device)


def build_text_tower(name: str, device: str | None = None) -> "TextTower":
    """Load the text tower that goes with the extractor of this name."""
    from paracap.data_shards.extractors.text_tower import TextTower

    check_text_tower(name)
    return TextTower(name, device)


def check_text_tower(name: str) -> None:
    """Refuse an extractor that has no text tower. It reads no more than a config."""
    from paracap.data_shards.extractors.pretrained import model_type

    if name in (*EXTRACTORS.names(), "given") or is_config(name) or model_type(name) != "siglip":
        raise UserError(
            f"Extractor {name} has no text tower, so sentences cannot stand in for its pictures. "
            f"Use a SigLIP or a SigLIP 2, such as {DEFAULT_EXTRACTOR} or "
            "google/siglip2-base-patch16-224."
        )


def _build_registered(options: ExtractorOptions, device: str | None) -> Extractor:
    """Build an entry of the registry, and check now that a model can restore it later."""
    create = EXTRACTORS.load(name := options.name)
    try:
        extractor = create(options, device)
        identity = extractor.identity
        if json.loads(json.dumps(identity)) != identity:
            raise TypeError("its identity must hold only JSON's values, such as lists for tuples")
        if identity.get("name") != name or not {"kind", "feature_size"} <= identity.keys():
            raise ValueError(f"its identity needs the name '{name}', a kind and a feature_size")
        if identity["kind"] in ("given", "detectron2", *_FROM_MODEL_FOLDER):
            raise ValueError(f"the kind '{identity['kind']}' is taken")
    except UserError:
        raise
    except Exception as error:  # Another package's code may raise anything.
        raise UserError(
            f"The extractor plug-in '{name}' cannot be used ({type(error).__name__}: {error}). "
            "Mend its package, or choose another --extractor."
        ) from None
    return extractor


def restore_extractor(
    identity: Identity,
    device: str | None = None,
    name: str | None = None,
    weights: Path | None = None,
) -> Extractor:
    """Load the extractor that an identity describes, and check that it is still the same.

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
    elif identity["kind"] not in _FROM_MODEL_FOLDER:
        extractor = _build_registered(replace(options, weights=weights), device)
        place, fix = options.name, "Install the version of its package that made the shards."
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
    """Load the extractors of an ensemble. `name` and `weights` must each apply to one."""
    from_config = [identity.get("kind") == "detectron2" for identity in identities]
    from_folder = [identity.get("kind") in _FROM_MODEL_FOLDER for identity in identities]
    if weights and all(from_folder):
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
            limits = regions and (regions[0], regions[1])
            store = "vectors" if identity["kind"] == VISION_LANGUAGE else None
            tiles = identity.get("tiles")
            return ExtractorOptions(name, resolution, grid, limits, tiles=tiles, store=store)
    raise UserError(DAMAGED_RECORD)
