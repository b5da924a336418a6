"""The real pycocoevalcap, and the reference captions to compare on."""

import json
import shutil
from collections import defaultdict

import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

needs_java = pytest.mark.skipif(shutil.which("java") is None, reason="there is no java on PATH")


def official_tokenization(groups):
    captions = {i: [{"caption": text} for text in group] for i, group in enumerate(groups)}
    return list(PTBTokenizer().tokenize(captions).values())


def official_arguments(candidates, references):
    return dict(enumerate(references)), {i: [text] for i, text in enumerate(candidates)}


def official_scores(candidates, references):
    """Takes captions that are already tokenized."""
    arguments = official_arguments(candidates, references)
    bleu, _ = Bleu(4).compute_score(*arguments, verbose=0)
    return {
        **{f"Bleu_{order}": score for order, score in enumerate(bleu, start=1)},
        "ROUGE_L": Rouge().compute_score(*arguments)[0],
        "CIDEr": Cider().compute_score(*arguments)[0],
    }


def flickr8k_captions(folder):
    groups = defaultdict(list)
    for line in (folder / "flickr8k/Flickr8k.token.txt").read_text("utf-8").splitlines():
        key, caption = line.split("\t")
        groups[key.split("#")[0]].append(caption)
    return list(groups.values())


def coco_captions(folder):
    groups = defaultdict(list)
    for note in json.loads((folder / "samples/captions_val2017.json").read_bytes())["annotations"]:
        groups[note["image_id"]].append(note["caption"])
    return list(groups.values())
