"""Watching how much of a model a rank holds at once."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from weakref import WeakSet

from torch.nn.modules import module as hooks

from paracap.data_shards.extractors.vision_language.base_weights import BaseWeights
from paracap.trainer.artifacts.weights import StoredWeights


@contextmanager
def watching_weights():
    """Yield a dict whose "most" is the most parameters that were ever whole together.

    It looks whenever a module is made or called, and whenever a weight is read from a file.
    """
    modules, seen = WeakSet(), {"most": 0}

    def look(*_):
        weights = {id(w): w for one in modules for w in one._parameters.values() if w is not None}
        whole = sum(weight.numel() for weight in weights.values() if not weight.is_meta)
        seen["most"] = max(seen["most"], whole)

    def looking(read):
        return lambda *arguments: look() or read(*arguments)

    def note(module, name, weight):
        if weight.ndim > 1 and not weight.is_meta:
            look()
        modules.add(module)

    def look_at_times(module, inputs):
        if type(module).__name__.endswith(("Block", "Layer", "MLP", "Softmax")):
            look()

    with ExitStack() as stack:
        stack.callback(hooks.register_module_parameter_registration_hook(note).remove)
        stack.callback(hooks.register_module_forward_pre_hook(look_at_times).remove)
        for kind, name in ((BaseWeights, "read"), (StoredWeights, "__getitem__")):
            stack.enter_context(patch.object(kind, name, looking(getattr(kind, name))))
        yield seen
