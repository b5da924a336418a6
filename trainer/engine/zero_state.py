"""Where each of DeepSpeed's optimizers keeps its state. pyproject.toml pins its version for it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import deepspeed
import torch
from deepspeed.runtime.fp16.unfused_optimizer import FP16_UnfusedOptimizer

from paracap.trainer.engine.fragments import Fragment

_SCALER_STATE = ("cur_scale", "cur_iter", "last_overflow_iter", "cur_hysteresis")


def inner_optimizer(engine: Any) -> torch.optim.Optimizer:
    return getattr(engine.optimizer, "optimizer", engine.optimizer)


def own_fragments(engine: Any, weights: Mapping[str, Any]) -> list[Fragment]:
    """Find this rank's slices of the weights that train. Without ZeRO, it has all of each."""
    return [fragment for fragment in placed_fragments(engine, weights) if fragment.length]


def placed_fragments(engine: Any, weights: Mapping[str, Any]) -> list[Fragment]:
    """Find them together with the empty slices, which under ZeRO 3 hold only padding."""
    outer, groups = engine.optimizer, inner_optimizer(engine).param_groups
    copies = {
        id(weight): master
        for pair in zip(*(getattr(outer, f"fp{n}_groups", []) for n in (16, 32)), strict=False)
        for weight, master in zip(*pair, strict=True)
    }
    fragments = []
    for name, weight in weights.items():
        if engine.zero_optimization_stage() == 0:
            fragments.append(Fragment(name, 0, weight.numel(), copies.get(id(weight), weight), 0))
        elif engine.zero_optimization_stage() == 3:
            group, offset, size = outer.grad_position[outer.get_param_id(weight)]
            start = size * deepspeed.comm.get_rank(outer.dp_process_group)
            master = outer.fp32_partitioned_groups_flat[group]
            fragments.append(
                Fragment(name, start, max(min(size, weight.ds_numel - start), 0), master, offset)
            )
        elif mapping := weight._hp_mapping:
            own, (master,) = (
                mapping.lp_fragment_address,
                groups[mapping.param_group_index]["params"],
            )
            offset = mapping.hp_fragment_address.start
            fragments.append(Fragment(name, own.start, own.numel, master, offset))
    return fragments


@torch.no_grad()
def spread_masters(engine: Any, weights: Mapping[str, Any]) -> None:
    """Copy the optimizer's weights into the model, as a step's end does. All ranks call it."""
    outer = engine.optimizer
    if engine.zero_optimization_stage() == 0:
        for fragment in own_fragments(engine, weights):
            weights[fragment.name].copy_(fragment.master)
    elif engine.zero_optimization_stage() == 3:
        outer._partition_all_parameters()
        for group in range(len(outer.fp16_groups)):
            outer._reassign_or_swap_out_partitioned_parameters(group)
        outer._post_step(set())
    else:
        outer.update_lp_params()


@contextmanager
def reading_norm(engine: Any, note: Callable[[float], None]) -> Iterator[None]:
    """Pass on the gradient's norm that DeepSpeed's optimizer computes in the block's step.

    It is read before the update is queued. The host has just waited for the device there.
    """
    outer = engine.optimizer
    usual = getattr(outer, "compute_grad_norm", True)
    if not usual:  # ZeRO 1 and 2 skip it when they do not clip.
        outer.compute_grad_norm = True

    # This one alone stores the norm of the gradient before it is unscaled.
    scale = outer.loss_scale_config.cur_scale if isinstance(outer, FP16_UnfusedOptimizer) else 1
    norms: list[float] = []

    def read(*ignored: object) -> None:
        if not norms:  # ZeRO updates one group of weights after the other.
            norms.append(float(outer._global_grad_norm) / scale)
            note(norms[0])

    hook = inner_optimizer(engine).register_step_pre_hook(read)
    try:
        yield
    finally:
        hook.remove()
        if not usual:
            outer.compute_grad_norm = False


def _dynamic_scaler(engine: Any) -> Any:
    for name, switch in (("loss_scaler", "dynamic"), ("loss_scale_config", "dynamic_loss_scale")):
        scaler = getattr(engine.optimizer, name, None)
        if getattr(scaler, switch, False):
            return scaler
    return None


def loss_scale(engine: Any) -> dict[str, Any]:
    """Return the state of fp16's dynamic loss scale, if there is one."""
    if plain := engine.torch_autocast_z0_gradscaler:
        return {"cur_scale": plain.get_scale(), "torch": plain.state_dict()}
    scaler = _dynamic_scaler(engine)
    return {key: getattr(scaler, key) for key in _SCALER_STATE} if scaler else {}


def set_loss_scale(engine: Any, state: dict[str, Any]) -> None:
    """Restore the loss scale. `state` may come from another kind of scaler, or from none."""
    if state and (plain := engine.torch_autocast_z0_gradscaler):
        scale = {"scale": state["cur_scale"]}
        plain.load_state_dict(plain.state_dict() | state.get("torch", scale))
    elif scaler := _dynamic_scaler(engine):
        for key in state.keys() & _SCALER_STATE:
            setattr(scaler, key, state[key])
