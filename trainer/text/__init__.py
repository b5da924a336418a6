"""Tokenizers, and their two files in a folder."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.files import read_versioned, write_bytes, write_json
from paracap.data_shards.common.normalization import Normalizer
from paracap.trainer.text.pieces import PieceTokenizer
from paracap.trainer.text.tokenizer import PRETRAINED, Tokenizer
from paracap.trainer.text.words import WordTokenizer

SETTINGS = "tokenizer.json"
FORMAT, VERSION = "paracap-tokenizer", 1
_FIX = "Copy the whole folder again."


def _vocabulary_path(folder: Path, kind: str) -> Path:
    return folder / ("words.json" if kind == "word" else "sentencepiece.model")


def train_tokenizer(
    kind: str, sentences: Iterable[str], normalize: Normalizer, min_count: int, size: int
) -> Tokenizer:
    if kind == "word":
        return WordTokenizer.train(sentences, normalize, min_count)
    return PieceTokenizer.train(kind, sentences, normalize, size)


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    """Write a tokenizer that Paracap trained. A pretrained model's stays with that model."""
    if tokenizer.kind == PRETRAINED:
        return
    vocabulary = tokenizer.to_bytes()
    write_bytes(_vocabulary_path(folder, tokenizer.kind), vocabulary)
    settings = {
        "kind": tokenizer.kind,
        "normalize": asdict(tokenizer.normalize),
        "sha256": hashlib.sha256(vocabulary).hexdigest(),
    }
    write_json(folder / SETTINGS, {"format": FORMAT, "version": VERSION, **settings})


def load_tokenizer(folder: Path) -> Tokenizer:
    settings = read_versioned(folder / SETTINGS, FORMAT, VERSION, _FIX)
    path = _vocabulary_path(folder, settings["kind"])
    vocabulary = path.read_bytes() if path.is_file() else b""
    if hashlib.sha256(vocabulary).hexdigest() != settings["sha256"]:
        raise UserError(f"{path} is missing or changed. {_FIX}")
    normalize = Normalizer(**settings["normalize"])
    if settings["kind"] == "word":
        return WordTokenizer.from_bytes(vocabulary, normalize)
    return PieceTokenizer(settings["kind"], vocabulary, normalize)
