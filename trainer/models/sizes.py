"""The numbers from which a model's memory and time are worked out before it is built."""

from dataclasses import dataclass

_MOST_CACHED_TOKENS, _CACHE_SHARE = 4096, 0.04
_USUAL_ROWS, _GPU_BYTES_FOR_A_ROW, _MOST_GPU_ROWS = 400, 16 << 20, 4000


@dataclass(frozen=True)
class Blocks:
    """A stack of equal blocks."""

    count: int
    width: int
    kept: int  # The values that one block keeps of each token for the backward pass.

    def kept_values(self, tokens: float, recompute: bool) -> float:
        if recompute:
            return tokens * (self.count * self.width + self.kept)
        return tokens * self.count * self.kept


@dataclass(frozen=True)
class ModelSize:
    weights: int
    trained_by_pictures: int
    trained_by_text: int
    trained_by_both: int  # In a stage that has tasks of both kinds.
    frozen_matrices: int  # The weights that may be held in 16 bits.
    largest_weight: int
    vocabulary: int
    source: Blocks  # Those that read a picture's tokens or a sentence.
    target: Blocks  # Those that write a sentence.
    cached: int  # The values that decoding keeps of each token.
    picture_tokens: int
    prompt_tokens: int = 0
    shares_sources: bool = True  # Whether all sentences of a source read one copy of it.
    caches_prompts: bool = False  # If so, `most_cached_tokens` bounds a batch for decoding.
    tower: Blocks | None = None  # If the vision side runs. It has no blocks if it is frozen.
    patches: int = 0  # Of a picture, in that tower.
    # For the time that a pretrained model takes: the weights that each token or patch meets.
    layer_weights: int = 0
    vision_weights: int = 0


def most_cached_tokens(cached: int, device_memory: float) -> float:
    """Bound the prompts that are decoded together, if each token keeps `cached` values in fp32."""
    return min(_MOST_CACHED_TOKENS, _CACHE_SHARE * device_memory / (4 * cached))


def most_decoded_rows(on_gpu: bool, device_memory: float, caches_prompts: bool) -> int:
    """Bound a batch's sources times beams. A GPU takes as long for a few rows as for many."""
    fitting = min(int(device_memory // _GPU_BYTES_FOR_A_ROW), _MOST_GPU_ROWS)
    return max(fitting, _USUAL_ROWS) if on_gpu and not caches_prompts else _USUAL_ROWS
