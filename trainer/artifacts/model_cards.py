"""What a model says of itself to people."""

import json

import yaml

from paracap.data_shards.extractors.base import describe
from paracap.trainer.artifacts.trained_model import ModelInfo


def card(model: ModelInfo) -> str:
    body = _pretrained_card(model) if model.spec.kind == "pretrained" else _shared_card(model)
    return f"{body}\n## Training\n\n```json\n{json.dumps(model.training, indent=2)}\n```\n"


def _pretrained_card(model: ModelInfo) -> str:
    settings, pictures = model.spec.architecture(), model.extractor
    name, licence = settings["origin"]["name"], settings["origin"]["licence"]
    header = {"library_name": "transformers", "pipeline_tag": "image-text-to-text"}
    header |= {"base_model": name} if "/" in name else {}
    header |= {"license": licence} if licence else {}
    terms = f"`{licence}`" if licence else "not stated in its card, so look it up before you share"
    no_thinking = " enable_thinking=False," * ("Qwen3.5" in model.spec.describe())
    return f"""---
{yaml.safe_dump(header)}---
# A captioning model, fine-tuned with Paracap

- Base model: {model.spec.describe()}. Its licence, which applies here too, is {terms}.
- Last trained on: {", ".join(model.tasks) or "nothing, since training did not improve it"}.
- Weights that trained: `{settings["train"]}`. Vision side: `{settings["vision"]}`.
- Pictures: {pictures["resolution"]} pixels, {"with" if pictures["tiles"] else "without"} tiles.

It shares the biases of its base model and of its training data.

    paracap caption MODEL photo.jpg

Without Paracap:

```python
from transformers import AutoModelForImageTextToText, AutoProcessor

model = AutoModelForImageTextToText.from_pretrained("MODEL")
processor = AutoProcessor.from_pretrained("MODEL")
picture = {{"type": "image", "path": "photo.jpg"}}
prompt = {{"type": "text", "text": {settings["prompt"]!r}}}
inputs = processor.apply_chat_template(
    [{{"role": "user", "content": [picture, prompt]}}],
    add_generation_prompt=True,{no_thinking} tokenize=True, return_dict=True, return_tensors="pt",
)
tokens = model.generate(**inputs)[0, inputs["input_ids"].shape[1] :]
print(processor.decode(tokens, skip_special_tokens=True).strip())
```
"""


def _shared_card(model: ModelInfo) -> str:
    captions = "caption" in model.abilities
    command = "train --from MODEL --data DATA --recipe adapt"
    if captions:
        command = "caption MODEL photo.jpg"
    elif "paraphrase" in model.abilities:
        command = 'paraphrase MODEL "a sentence"'
    stored = model.spec.architecture().get("bridge", {}).get("stored_sentences")
    vectors = (
        f"- **It holds the vectors of {stored:,} training sentences**, from which much of their "
        "content can be recovered. Share it only where you could share that text.\n"
        if stored
        else ""
    )
    return f"""---
library_name: paracap
pipeline_tag: {"image-to-text" if captions else "text-generation"}
---
# A Paracap model

    paracap {command}

- Last trained on: {", ".join(model.tasks)}.
- Network: {model.spec.describe()}.
- Tokenizer: {model.tokenizer.kind}, {len(model.tokenizer):,} tokens.
- Features: `{describe(model.extractor)}`. That extractor's weights are not in this folder.
{vectors}
It knows only the words and subjects of its training data, and shares that data's biases.
"""
