"""A model's own tokenizer and chat template: the tokens of its prompts and of its answers."""

from collections.abc import Sequence
from functools import cached_property
from threading import Lock

from PIL import Image

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.common.normalization import Normalizer
from paracap.data_shards.extractors.vision_language.checkpoint import Checkpoint
from paracap.data_shards.extractors.vision_language.tower import process_picture, special_ids
from paracap.trainer.text.tokenizer import PRETRAINED, EncodedWords

_MARK = "PARACAPMARK"  # It holds a text's place while the template is filled in.


class ChatTokenizer:
    """Encodes a sentence as the assistant's answer, which the template starts and ends."""

    kind = PRETRAINED
    normalize = Normalizer(detokenize=True)
    unknown_id: int | None = None

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._processor, self._name = checkpoint.load_processor(), checkpoint.name
        self._tokenizer, self._lock = self._processor.tokenizer, Lock()
        self._size = checkpoint.load_config().get_text_config().vocab_size
        self._special = special_ids(self._tokenizer)
        question = {"type": "text", "text": "?"}
        prompt, answered = self._render([question]), self._render([question], _MARK)
        before, _, after = answered.partition(_MARK)
        # SmolVLM writes a space before its answer, and Qwen does not.
        self._lead = before.removeprefix(prompt) if before.startswith(prompt) else ""
        self.start_id = self._template_ids(prompt)[-1]
        # The config may not list the token with which the template ends a turn.
        endings = [token for token in self._ids(after, False) if token in self._special]
        self.end_id: int = endings[0] if endings else self._tokenizer.eos_token_id
        unspelt = range(len(self._tokenizer), self._size)  # The output layer is often padded.
        banned = {*self._special, *unspelt} - {self.end_id}
        self.banned_ids = tuple(sorted(token for token in banned if token < self._size))

    def __len__(self) -> int:
        return self._size

    def encode(self, text: str) -> list[int]:
        """Return a text's ids. Even the spelling of a special token stays text."""
        if not (plain := self.normalize(text)):
            return []
        # After a line break, sentencepiece adds no space of its own.
        return self._ids(f"\n{self._lead}{plain}", True)[self._line_break_length :]

    def encode_words(self, text: str) -> EncodedWords:
        raise UserError("A pretrained model's tokens cannot be aligned with regions.")

    def decode(self, ids: Sequence[int]) -> str:
        with self._lock:
            text = self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)
        return self.normalize(text)

    def to_bytes(self) -> bytes:
        return repr(
            (sorted(self._tokenizer.get_vocab().items()), self.start_id, self.end_id)
        ).encode()

    def around_picture(self, instruction: str) -> tuple[list[int], list[int]]:
        """Return a prompt's tokens before and after those of its picture, without `start_id`."""
        self._require_plain(instruction)
        text = self._render([{"type": "image"}, {"type": "text", "text": instruction}])
        blank = Image.new("RGB", (64, 64), "grey")
        with self._lock:
            inputs = self._processor(
                text=text, images=[blank], add_special_tokens=self._lacks_bos(text)
            )
            picture = process_picture(self._processor, blank).layout["tokens"]
        ids = list(map(int, inputs["input_ids"][0]))
        at = next(at for at in range(len(ids)) if ids[at : at + len(picture)] == picture)
        return ids[:at], ids[at + len(picture) : -1]

    def around_sentence(self, instruction: str) -> tuple[list[int], list[int]]:
        """Return a prompt's tokens before and after those of its sentence, without `start_id`."""
        self._require_plain(instruction)
        text = self._render([{"type": "text", "text": f"{instruction}\n{_MARK}"}])
        before, _, after = text.partition(_MARK)
        return self._template_ids(before), self._ids(f"{_MARK}{after}", False)[
            self._mark_length : -1
        ]

    def _render(self, question: list[dict[str, str]], answer: str | None = None) -> str:
        turns = [{"role": "user", "content": question}]
        if answer:
            turns.append({"role": "assistant", "content": [{"type": "text", "text": answer}]})
        return self._processor.apply_chat_template(
            turns, add_generation_prompt=not answer, enable_thinking=False
        )

    def _ids(self, text: str, as_text: bool, add_special: bool = False) -> list[int]:
        with self._lock:  # The loader's thread encodes too.
            return self._tokenizer(
                text, add_special_tokens=add_special, split_special_tokens=as_text
            )["input_ids"]

    def _template_ids(self, text: str) -> list[int]:
        return self._ids(text, False, self._lacks_bos(text))

    def _lacks_bos(self, text: str) -> bool:
        """Say whether the tokenizer must add the first token, as `apply_chat_template` decides."""
        return not (self._tokenizer.bos_token and text.startswith(self._tokenizer.bos_token))

    @cached_property
    def _line_break_length(self) -> int:
        return len(self._ids("\n", True))

    @cached_property
    def _mark_length(self) -> int:
        return len(self._ids(_MARK, False))

    def _require_plain(self, instruction: str) -> None:
        if found := self._special.intersection(self._ids(instruction, False)):
            raise UserError(
                f"The prompt '{instruction}' holds {self.decode([min(found)])}, a special token of "
                f"{self._name}. Leave it out: the chat template adds all that is needed."
            )
