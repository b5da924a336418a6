"""torch.compile, set so that all sizes of a batch share a graph."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

import torch

from paracap.trainer.models.shared.decoder import TransformerDecoder
from paracap.trainer.models.shared.joint import JointModel

BACKEND = "inductor"
# A graph differs only by which sizes are 1 and which rectangles have no padding.
MOST_GRAPHS = 64


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A break in the graph is an error."""
    dynamo, shapes = map(import_module, ("torch._dynamo.config", "torch.fx.experimental._config"))
    # Floats are settings, and two sizes that happen to be equal will not stay so.
    switches = {"specialize_float": True, "recompile_limit": MOST_GRAPHS}
    graphs = torch.compile(function, fullgraph=True, dynamic=True, backend=BACKEND)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return function(*arguments)
        with dynamo.patch(switches), shapes.patch(use_duck_shape=False):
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
