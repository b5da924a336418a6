"""What an exported model says of itself, to people and to mlflow."""

import json
import platform

import yaml

from paracap.data_shards.extractors.base import describe
from paracap.trainer.artifacts.locations import can_do
from paracap.trainer.artifacts.trained_model import TrainedModel
from paracap.trainer.decoding.options import Decoding


def mlflow_description(decoding: Decoding) -> str:
    """It names no environment, so mlflow runs the model in the one that has Paracap."""
    types = {"beam": "long", "length_penalty": "double", "max_length": "long"}
    params = [
        {"name": name, "type": kind, "default": getattr(decoding, name), "shape": None}
        for name, kind in types.items()
    ]
    flavor = {
        "loader_module": "paracap.pyfunc",
        "python_version": platform.python_version(),
        "config": dict.fromkeys(("device", "extractor", "weights")),
    }
    outputs = [{"type": "string", "required": True}]
    signature = {"inputs": None, "outputs": json.dumps(outputs), "params": json.dumps(params)}
    return yaml.safe_dump({"flavors": {"python_function": flavor}, "signature": signature})


def card(model: TrainedModel) -> str:
    shape = model.network.shape
    captions = can_do(model.tasks, "caption")
    command = "train --from MODEL --data DATA --recipe adapt"
    if captions:
        command = "caption MODEL photo.jpg"
    elif can_do(model.tasks, "paraphrase"):
        command = 'paraphrase MODEL "a sentence"'
    return f"""---
library_name: paracap
pipeline_tag: {"image-to-text" if captions else "text-generation"}
---
# A Paracap model

    paracap {command}

- Last trained on: {", ".join(model.tasks)}.
- Network: {shape.encoder_layers} encoder layers of width {shape.width}; decoder: {shape.decoder}.
- Tokenizer: {model.tokenizer.kind}, {shape.vocabulary_size:,} tokens.
- Features: `{describe(model.extractor)}`. That extractor's weights are not in this folder.

It knows only the words and subjects of its training data, and shares that data's biases.

## Training

```json
{json.dumps(model.training, indent=2)}
```
"""
