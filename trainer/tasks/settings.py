"""The recipe keys that several tasks share. A task's own keys are in its file."""

from typing import Literal

from pydantic import Field

from paracap.trainer.settings import Count, Fraction, NotNegative, Positive, Section


class TaskSettings(Section):
    batch: Count = Field(
        default=32, description="The global batch size, in images or sets of sentences."
    )
    weight: Positive = Field(
        default=1.0, description="The weight of this task in the stage's loss."
    )
    from_epoch: NotNegative = Field(
        default=0.0,
        description="Until this many epochs have passed, the task's loss is only logged.",
    )

    def weight_at(self, epoch: float) -> float:
        return self.weight if epoch >= self.from_epoch else 0.0

    @property
    def counts_words(self) -> bool:
        """Whether the task reads `TaskContext.captions`, which every rank must then be sent."""
        return False

    @property
    def text_encoder(self) -> str | bool:
        """The stage whose frozen encoder the task needs: a name, True for the latest, or False."""
        return False


class LikelihoodSettings(TaskSettings):
    label_smoothing: Fraction = Field(
        default=0.1,
        description="The share of each target's probability that is spread over all tokens.",
    )
    average: Literal["token", "source"] = Field(
        default="token",
        description="Average the loss over tokens, or over sources as in Masumura's eq. 16 and 17.",
    )


class TextSettings(LikelihoodSettings):
    corpus: Literal["both", "captions", "text"] = Field(
        default="both",
        description="Read the captions of `--data`, the corpora of `--text`, or both.",
    )
    only_with_text: bool = Field(
        default=False, description="Leave the task out unless `--text` is given."
    )
