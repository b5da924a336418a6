"""What follows a training: beam search, scoring, and captioning a photo."""

import os
import shutil
import statistics
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from inspect import getfile
from pathlib import Path
from tempfile import TemporaryDirectory

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from paracap.data_shards.extractors import DEFAULT_GRID, DEFAULT_RESOLUTION
from paracap.data_shards.extractors.grid import GridExtractor
from paracap.trainer.artifacts.model_folder import save_model
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.bench.footprint import spawned
from paracap.trainer.bench.results import Figures, Measured, Work
from paracap.trainer.bench.rows.cold_start import caption_once
from paracap.trainer.bench.rows.extraction import save_backbone, save_photos
from paracap.trainer.bench.rows.steps import plain_model
from paracap.trainer.bench.workloads import (
    BASE,
    LONGEST,
    never_ending,
    random_data,
    stacked_features,
)
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.inference.generation import search
from paracap.trainer.metrics.scoring import score_captions
from paracap.trainer.metrics.tokenization import forget_words
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.shared.joint import JointSpec
from paracap.trainer.recipes import load_recipe


@contextmanager
def beam_search(width: int, spec: JointSpec, images: int, group: ProcessGroup) -> Iterator[Work]:
    """Both sides decode 16 steps for every image."""
    samples, _ = random_data(spec, images)
    device, decoding = group.device, Decoding(width, 0.0, LONGEST - 1)
    network, plain = never_ending(spec).to(device).eval(), plain_model(spec).to(device).eval()
    regions = [sample.regions for sample in samples if sample.regions]
    yield (
        lambda: search([network], [to_device(spec.collator.pictures(regions), device)], decoding),
        lambda: plain.beam_search(stacked_features(samples, device), width, LONGEST).tolist(),
    )


@contextmanager
def scoring(images: int, group: ProcessGroup) -> Iterator[Measured]:
    """BLEU, ROUGE-L and CIDEr-D from raw text. Without Java, the baseline splits at spaces."""
    samples, _ = random_data(replace(BASE, feature_size=1), images + 1, regions=1)
    texts = [[f"{text.strip().capitalize()}." for text in sample.captions] for sample in samples]
    candidates, references = [captions[0] for captions in texts[1:]], texts[:-1]
    # pycocoevalcap's tokenizer writes into its own folder.
    has_java = bool(shutil.which("java")) and os.access(Path(getfile(PTBTokenizer)).parent, os.W_OK)

    def ours() -> object:
        forget_words()
        return score_captions(candidates, references)

    def tokenized(groups: list[list[str]]) -> object:
        if not has_java:
            return dict(enumerate(groups))
        notes = {n: [{"caption": text} for text in captions] for n, captions in enumerate(groups)}
        return PTBTokenizer().tokenize(notes)

    def baseline() -> None:
        true, made = tokenized(references), tokenized([[text] for text in candidates])
        Bleu(4).compute_score(true, made, verbose=0)
        Rouge().compute_score(true, made)
        Cider().compute_score(true, made)

    yield ours, baseline, {"baseline_tokenizes": has_java}


def save_captioner(sizes: Mapping[str, int], folder: Path) -> Path:
    """Write a backbone of these sizes, and a model of the default shapes that reads it."""
    save_backbone(sizes, folder)
    extractor = GridExtractor(str(folder), DEFAULT_RESOLUTION, DEFAULT_GRID, "cpu").identity
    spec = JointSpec(load_recipe("flickr8k").model, BASE.tokenizer, extractor["feature_size"])
    network, tasks = never_ending(spec), ("caption",)
    info = ModelInfo(spec, extractor, Decoding(3, 1.0, LONGEST), tasks, tasks, None, {})
    save_model(info, network.state_dict(), network.parts(), folder / "model")
    return folder / "model"


@contextmanager
def cold_start(sizes: Mapping[str, int], starts: int, group: ProcessGroup) -> Iterator[Figures]:
    """`paracap caption` with the default extractor's and recipe's shapes."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        model, (photo,) = save_captioner(sizes, folder), save_photos(1, folder).images
        once = partial(caption_once, model, folder, folder / photo.file)
        runs = [spawned(once) for _ in range(starts)]
    yield {key: statistics.median(run[key] for run in runs) for key in runs[0]}
