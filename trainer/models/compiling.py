"""torch.compile, set so that all sizes of a batch share a graph."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

import torch

BACKEND = "inductor"
# A graph differs only by which sizes are 1 and which rectangles have no padding.
MOST_GRAPHS = 64


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function as one graph with dynamic sizes. A break in the graph is an error."""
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
