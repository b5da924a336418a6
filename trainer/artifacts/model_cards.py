"""What an exported model says of itself, to people and to mlflow."""

import json
import platform

import yaml

from paracap.data_shards.extractors.base import describe
from paracap.trainer.artifacts.trained_model import ModelInfo
from paracap.trainer.decoding.options import Decoding


def mlflow_description(decoding: Decoding) -> str:
    """Write the MLmodel file. It names no environment, so mlflow uses the one that has Paracap."""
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


def card(model: ModelInfo) -> str:
    captions = "caption" in model.abilities
    command = "train --from MODEL --data DATA --recipe adapt"
    if captions:
        command = "caption MODEL photo.jpg"
    elif "paraphrase" in model.abilities:
        command = 'paraphrase MODEL "a sentence"'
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

It knows only the words and subjects of its training data, and shares that data's biases.

## Training

```json
{json.dumps(model.training, indent=2)}
```
"""
