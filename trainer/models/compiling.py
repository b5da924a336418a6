"""torch.compile, set so that all sizes of a batch share a graph."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from trainer.models.decoder import TransformerDecoder
from trainer.models.joint import JointModel

BACKEND = "inductor"
# A graph differs only by which sizes are 1 and which rectangles have no padding.
MOST_GRAPHS = 64


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A break in the graph is an error."""
    from torch._dynamo import config as dynamo
    from torch.fx.experimental import _config as shapes

    graphs = torch.compile(
        function, fullgraph=True, dynamic=True, backend=BACKEND, recompile_limit=MOST_GRAPHS
    )

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return function(*arguments)
        # Floats are settings, and two sizes that happen to be equal will not stay so.
        with dynamo.patch(specialize_float=True), shapes.patch(use_duck_shape=False):
            return graphs(*arguments)

    return call


def compile_model(model: JointModel) -> None:
    """The encoder, and the decoder's pass and step. Copy the model before this, never after.

    An LSTM's loop stays in Python, since each length of it would be a graph of its own.
    """
    decoder: Any = model.decoder
    if isinstance(decoder, TransformerDecoder):
        methods = [(decoder, "forward"), (decoder, "advance")]
    else:
        methods = [(decoder.cell, "step")]
    for owner, name in [(model, "encode"), *methods]:
        setattr(owner, name, compiled(getattr(owner, name)))
