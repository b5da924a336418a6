"""A tiny random model of each family, with transformers' own processor and a like template."""

import transformers as hf

from paracap.trainer.bench.random_models import TINY, byte_tokenizer, save_idefics3, save_random

WORDS = [
    "a an the and of is to above below left right beside near small large with picture there",
    "red green blue yellow purple orange circle square triangle cross diamond dog runs",
    "Provide short caption for this image Say in other words",
]
TEXT = TINY["text"] | TINY["heads"] | {"head_dim": 8, "pad_token_id": 0}
VISION = TINY["vision"] | TINY["picture"] | {"initializer_range": 0.2}


def template(first, turn, picture, end, last):
    parts = f"{{{{ {picture!r} if part.type == 'image' else part.text }}}}"
    return (
        f"{first}{{% for one in messages %}}{{{{ {turn} }}}}{{% for part in one.content %}}{parts}"
        f"{{% endfor %}}{{{{ {end!r} }}}}{{% endfor %}}"
        f"{{{{ {last!r} if add_generation_prompt else '' }}}}"
    )


def idefics3(folder):
    return save_idefics3(TINY, WORDS, folder)


def llava(folder):
    """Its template ends a turn with no special token, and its window has no `layer_types`."""
    special = ["<pad>", "</s>", "<image>"]
    tokenizer = byte_tokenizer(WORDS, special, pad_token="<pad>", eos_token="</s>")
    pictures = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    chat = template("", "one.role.upper() + ': '", "<image>\n", " ", "ASSISTANT:")
    processor = hf.LlavaProcessor(
        pictures, tokenizer, 8, "default", chat, num_additional_image_tokens=1
    )
    text = TEXT | {"model_type": "mistral", "vocab_size": len(tokenizer), "sliding_window": 30}
    vision = VISION | {"model_type": "clip_vision_model", "num_hidden_layers": 2}
    config = hf.LlavaConfig(text_config=text, vision_config=vision, image_token_index=2)
    return save_random(config, processor, folder)


def gemma3(folder):
    """Its window is shorter than a prompt, its logits are capped, and its embeddings are tied."""
    marks = {"boi_token": "<boi>", "eoi_token": "<eoi>", "image_token": "<soft>"}
    special = ["<pad>", "<bos>", "<turn>", "<end_of_turn>", *marks.values()]
    roles = {"pad_token": "<pad>", "eos_token": "<pad>", "bos_token": "<bos>"}
    tokenizer = byte_tokenizer(WORDS, special, **roles, extra_special_tokens=marks)
    pictures = hf.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    chat = template(
        "<bos>", "'<turn>' + one.role + '\\n'", "<boi>", "<end_of_turn>\n", "<turn>assistant\n"
    )
    processor = hf.Gemma3Processor(pictures, tokenizer, chat, image_seq_length=4)
    text = TEXT | {
        "vocab_size": len(tokenizer),
        "sliding_window": 9,
        "final_logit_softcapping": 9.0,
    }
    config = hf.Gemma3Config(
        text_config=text | {"layer_types": ["sliding_attention", "full_attention"]},
        vision_config=VISION,
        mm_tokens_per_image=4,
        boi_token_index=4,
        eoi_token_index=5,
        image_token_index=6,
    )
    save_random(config, processor, folder)
    model = hf.AutoModelForImageTextToText.from_pretrained(folder)
    # It starts at zero, which would make all pictures alike.
    projection = model.model.multi_modal_projector.mm_input_projection_weight.data
    projection.copy_(projection.new_tensor(range(projection.numel())).sin().view_as(projection))
    model.save_pretrained(folder)
    return folder


def qwen(folder, processor_class, config_class, vision, text=None):
    """Pictures keep their shape, and the output layer has rows that spell nothing."""
    special = ["<pad>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"]
    special += ["<|image_pad|>", "<|video_pad|>"]
    tokenizer = byte_tokenizer(WORDS, special, pad_token="<pad>", eos_token="<|im_end|>")
    size = {"shortest_edge": 256, "longest_edge": 1024}
    pictures = hf.Qwen2VLImageProcessor(size=size, patch_size=4, merge_size=2)
    picture, turn = (
        "<|vision_start|><|image_pad|><|vision_end|>",
        "'<|im_start|>' + one.role + '\\n'",
    )
    chat = template("", turn, picture, "<|im_end|>\n", "<|im_start|>assistant\n")
    processor = processor_class(pictures, tokenizer, hf.Qwen2VLVideoProcessor(), chat)
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    shared = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2}
    shared |= {"patch_size": 4, "out_hidden_size": 32, "initializer_range": 0.2}
    config = config_class(
        text_config=TEXT
        | {"vocab_size": len(tokenizer) + 5, "rope_parameters": rope}
        | (text or {}),
        vision_config=shared | vision,
        image_token_id=5,
        video_token_id=6,
        vision_start_token_id=3,
        vision_end_token_id=4,
    )
    return save_random(config, processor, folder)


def qwen2_5_vl(folder):
    vision = {"window_size": 16, "fullatt_block_indexes": [1]}
    return qwen(folder, hf.Qwen2_5_VLProcessor, hf.Qwen2_5_VLConfig, vision)


def qwen3_vl(folder):
    vision = {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}
    return qwen(folder, hf.Qwen3VLProcessor, hf.Qwen3VLConfig, vision)


def qwen3_5(folder):
    text = {"layer_types": ["linear_attention", "full_attention"], "partial_rotary_factor": 1.0}
    text |= {f"linear_{kind}_head_dim": 8 for kind in ("key", "value")}
    text |= {f"linear_num_{kind}_heads": 2 for kind in ("key", "value")}
    return qwen(
        folder, hf.Qwen3VLProcessor, hf.Qwen3_5Config, {"num_position_embeddings": 16}, text
    )


FAMILIES = {
    make.__name__: make for make in (idefics3, llava, qwen2_5_vl, qwen3_vl, qwen3_5, gemma3)
}
