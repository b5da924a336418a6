"""Fine-tuning a vision-language model, against the usual loop on transformers' own classes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from paracap.data_shards.extractors.vision_language.tower import VisionTower
from paracap.data_shards.format.records import Sample
from paracap.trainer.artifacts.model_folder import load_info
from paracap.trainer.bench.random_models import save_idefics3, transformers_model
from paracap.trainer.bench.results import Work
from paracap.trainer.bench.rows.steps import bare_step, engine_step, usual_task
from paracap.trainer.bench.workloads import made_up_spec, random_data
from paracap.trainer.distributed.process_group import ProcessGroup
from paracap.trainer.models.pretrained.settings import PretrainedSettings
from paracap.trainer.tasks.base import TaskContext

Step = Callable[[], object]
EPOCHS = 3


@dataclass(frozen=True)
class _Workload:
    spec: Any
    photos: list[Image.Image]
    captions: list[list[str]]
    group: ProcessGroup

    def extraction(self) -> Callable[[], list[Sample]]:
        tower = VisionTower(self.spec.base, None, False, str(self.group.device))
        return lambda: [
            Sample(number, "", photo.size, texts, tower.extract([tower.prepare(photo)])[0])
            for number, (photo, texts) in enumerate(zip(self.photos, self.captions, strict=True))
        ]

    @contextmanager
    def our_step(self, samples: list[Sample], shares_rows: bool = True) -> Iterator[Step]:
        task = usual_task("caption", TaskContext(self.spec, None, 1, list))
        task.settings = task.settings.model_copy(update={"label_smoothing": 0.0})
        task.collator = replace(self.spec.collator, shares_rows=shares_rows)
        with engine_step(self.spec.build(), task, samples, self.group) as step:
            yield step

    def usual_step(self) -> Step:
        """Give each caption a row with its own picture. The batch is ready, and not timed."""
        network, processor = (
            transformers_model(self.spec.base.folder),
            self.spec.base.load_processor(),
        )
        processor.image_processor.do_image_splitting = False
        network.requires_grad_(False).to(self.group.device).train()
        language = network.model.text_model
        language.requires_grad_(True).embed_tokens.requires_grad_(False)
        prompt = {"type": "text", "text": self.spec.settings.prompt}
        chats = [
            [
                {"role": "user", "content": [{"type": "image", "image": photo}, prompt]},
                {"role": "assistant", "content": [{"type": "text", "text": text}]},
            ]
            for photo, texts in zip(self.photos, self.captions, strict=True)
            for text in texts
        ]
        options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        batch = processor.apply_chat_template(chats, **options, processor_kwargs={"padding": True})
        asked = processor.apply_chat_template(chats[0][:1], add_generation_prompt=True, **options)
        batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        batch["labels"][:, : asked["input_ids"].shape[1]] = -100
        batch = batch.to(self.group.device)
        return bare_step(network, lambda: network(**batch, use_cache=False).loss)


@contextmanager
def _workload(
    sizes: Mapping[str, Any], photos: int, captions: int, group: ProcessGroup
) -> Iterator[_Workload]:
    samples, _ = random_data(made_up_spec(1000, 1), photos)
    texts = [[f"{text.strip()}." for text in sample.captions[:captions]] for sample in samples]
    pixels = np.random.default_rng(0).integers(0, 256, (photos, 375, 500, 3), np.uint8)
    with TemporaryDirectory() as folder:
        sentences = [PretrainedSettings().prompt, *(text for some in texts for text in some)]
        spec = load_info(save_idefics3(sizes, sentences, Path(folder))).spec
        yield _Workload(spec, list(map(Image.fromarray, pixels)), texts, group)


@contextmanager
def pretrained_step(
    sizes: Mapping[str, Any], photos: int, group: ProcessGroup, captions: int = 5
) -> Iterator[Work]:
    with (
        _workload(sizes, photos, captions, group) as work,
        work.our_step(work.extraction()()) as step,
    ):
        yield step, work.usual_step()


@contextmanager
def pretrained_epochs(sizes: Mapping[str, Any], photos: int, group: ProcessGroup) -> Iterator[Work]:
    """Time three epochs of one step each. Our side first extracts the pictures' vectors."""
    with _workload(sizes, photos, 5, group) as work:
        extract, usual = work.extraction(), work.usual_step()
        with work.our_step(extract()) as step:
            yield (
                lambda: [extract(), *(step() for _ in range(EPOCHS))],
                lambda: [usual() for _ in range(EPOCHS)],
            )


@contextmanager
def shared_prefix(sizes: Mapping[str, Any], photos: int, group: ProcessGroup) -> Iterator[Work]:
    """Both sides read stored vectors, but the baseline gives each caption a row of its own."""
    with _workload(sizes, photos, 5, group) as work:
        samples = work.extraction()()
        with work.our_step(samples) as shared, work.our_step(samples, shares_rows=False) as apart:
            yield shared, apart
