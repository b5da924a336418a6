"""Vision-language models with seeded random weights, so that checks need no download."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

# The sizes of SmolVLM-256M-Instruct, and a tiny model of the same kind.
SMOLVLM_256M: dict[str, Any] = {
    "text": {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30},
    "heads": {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49280},
    "vision": {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12},
    "picture": {"num_attention_heads": 12, "image_size": 512, "patch_size": 16},
    "scale_factor": 4,
}
TINY: dict[str, Any] = {
    "text": {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2},
    "heads": {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2},
    "vision": {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1},
    "picture": {"num_attention_heads": 2, "image_size": 32, "patch_size": 8},
    "scale_factor": 2,
}
# A language model of 654 million parameters, behind a vision side that costs next to nothing.
LARGE: dict[str, Any] = TINY | {
    "text": {"hidden_size": 1536, "intermediate_size": 4096, "num_hidden_layers": 24},
    "heads": {"num_attention_heads": 12, "num_key_value_heads": 4, "vocab_size": 16384},
}
_SPECIAL_TOKENS = [
    *("<pad>", "<s>", "<end_of_utterance>", "<image>", "<fake_token_around_image>", "<global-img>"),
    *(f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)),
]
_TEMPLATE = (
    "<s>{% for turn in messages %}{{ turn.role }}:{% for part in turn.content %}"
    "{{ '<image>' if part.type == 'image' else ' ' + part.text }}{% endfor %}"
    "<end_of_utterance>{{ '\\n' }}{% endfor %}{{ 'assistant:' if add_generation_prompt else '' }}"
)


def byte_tokenizer(sentences: Sequence[str], special: Sequence[str], **roles: Any) -> Any:
    """Train a byte-level BPE tokenizer in which each word of `sentences` is one token."""
    spelling = tokenizers.pre_tokenizers.ByteLevel
    inner = tokenizers.Tokenizer(tokenizers.models.BPE())
    inner.pre_tokenizer = spelling(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=list(special), initial_alphabet=spelling.alphabet(), show_progress=False
    )
    inner.train_from_iterator([f" {sentence}" for sentence in sentences], trainer)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **roles)


def save_random(config: Any, processor: Any, folder: Path) -> Path:
    transformers.logging.disable_progress_bar()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def transformers_model(folder: Path) -> Any:
    """Load a model as transformers' own users do, to compare Paracap with."""
    return transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)


def save_idefics3(sizes: Mapping[str, Any], sentences: Sequence[str], folder: Path) -> Path:
    """Write a model of SmolVLM's family, whose tokenizer knows the words of `sentences`."""
    roles = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "<pad>"}
    tokenizer = byte_tokenizer([*sentences, "user assistant"], _SPECIAL_TOKENS, **roles)
    side, scale = sizes["picture"]["image_size"], sizes["scale_factor"]
    pictures = transformers.Idefics3ImageProcessor(
        size={"longest_edge": 4 * side}, max_image_size={"longest_edge": side}
    )
    vectors = (side // sizes["picture"]["patch_size"] // scale) ** 2
    processor = transformers.Idefics3Processor(pictures, tokenizer, vectors, _TEMPLATE)
    text = {"model_type": "llama", "vocab_size": len(tokenizer), "pad_token_id": 0}
    config = transformers.Idefics3Config(
        text_config=text | sizes["text"] | sizes["heads"],
        vision_config=sizes["vision"] | sizes["picture"],
        image_token_id=processor.image_token_id,
        scale_factor=scale,
    )
    config.pad_token_id = 0  # Its default lies outside a small vocabulary.
    return save_random(config, processor, folder)
