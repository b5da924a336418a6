"""The base class of every section of a recipe, and the bounds that recipes and flags share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MOST_BEAMS = 250
MOST_LENGTH_PENALTY = 10
MOST_LENGTH = 10_000

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)
