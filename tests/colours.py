"""Plain coloured pictures, sentences about them, and a tiny SigLIP that has learned both."""

import csv
import json
from functools import partial

import numpy as np
import torch
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

from paracap.data_shards.build.writer import ShardOptions, write_shards
from paracap.data_shards.extractors import ExtractorOptions, build_extractor
from paracap.data_shards.readers import read_captions

COLOURS = {
    "red": (220, 30, 30),
    "green": (30, 200, 30),
    "blue": (30, 30, 220),
    "grey": (99, 99, 99),
}
_SIDE, _LENGTH = 32, 12


def sentences_about(colour):
    starts = ("here is", "there is", "this is", "we see", "look at")
    nouns = ("thing", "wall", "patch", "field", "page")
    return [f"{start} a {colour} {noun}" for start in starts for noun in nouns]


def _pixels(colour, chance):
    return chance.normal(COLOURS[colour], 20, (_SIDE, _SIDE, 3)).clip(0, 255).astype(np.uint8)


def write_pictures(folder):
    """Write the pictures, each with the first sentence about its colour, and return that file."""
    folder.mkdir()
    chance, rows = np.random.default_rng(0), [["image", "caption", "split"]]
    for split, count in {"train": 6, "val": 3, "test": 3}.items():
        for colour in COLOURS:
            for number in range(count):
                rows.append([f"{split}-{colour}-{number}.png", sentences_about(colour)[0], split])
                Image.fromarray(_pixels(colour, chance)).save(folder / rows[-1][0])
    with (folder / "captions.csv").open("w") as stream:
        csv.writer(stream).writerows(rows)
    return folder / "captions.csv"


def save_siglip(folder, steps=100):
    words = sorted({word for c in COLOURS for text in sentences_about(c) for word in text.split()})
    vocabulary = {word: number for number, word in enumerate(["<pad>", "<unk>", *words])}
    core = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>")
    layers = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    layers |= {"intermediate_size": 32}
    text = {"vocab_size": len(vocabulary), "max_position_embeddings": _LENGTH, "pad_token_id": 0}
    config = transformers.SiglipConfig(
        vision_config={**layers, "image_size": _SIDE, "patch_size": 8},
        text_config={**layers, **text, "bos_token_id": None, "eos_token_id": None},
    )
    torch.manual_seed(steps)
    model, chance = transformers.SiglipModel(config), np.random.default_rng(0)
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(steps):
        texts = [str(chance.choice(sentences_about(colour))) for colour in COLOURS]
        tokens = tokenizer(texts, padding="max_length", max_length=_LENGTH, return_tensors="pt")
        pixels = torch.tensor(np.stack([_pixels(colour, chance) for colour in COLOURS]))
        found = model(tokens["input_ids"], pixels.permute(0, 3, 1, 2) / 127.5 - 1)
        cosines = found.text_embeds @ found.image_embeds.T
        torch.nn.functional.cross_entropy(5 * cosines, torch.arange(len(COLOURS))).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    size, half = {"height": _SIDE, "width": _SIDE}, [0.5] * 3
    settings = {"size": size, "image_mean": half, "image_std": half}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def make_folder(folder):
    save_siglip(folder / "siglip")
    lines = [text for colour in COLOURS for text in sentences_about(colour)[1:]]
    (folder / "lines.txt").write_text("\n".join(lines))
    captions = read_captions([write_pictures(folder / "photos")])
    extractor = partial(build_extractor, ExtractorOptions(str(folder / "siglip")))
    write_shards(captions, folder / "photos", extractor, folder / "data", ShardOptions())
    return folder
