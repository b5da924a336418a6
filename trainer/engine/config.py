"""The user's DeepSpeed JSON. It owns ZeRO, precision and offload; the recipe owns the rest."""

import difflib
import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from paracap.data_shards.common.errors import UserError, suggest
from paracap.trainer.engine.precision import Gpu, Precision, choose_precision
from paracap.trainer.models.compiler import require_compiler
from paracap.trainer.recipes.schema import RunningSettings
from paracap.trainer.resources import resource_folder

log = logging.getLogger(__name__)

_RECIPE_OWNS = {
    "train_batch_size": "tasks.*.batch",
    "optimizer": "optimizer",
    "scheduler": "schedule",
    "gradient_clipping": "optimizer.clip",
}
_ACCUMULATION, _MICRO_BATCH = "gradient_accumulation_steps", "train_micro_batch_size_per_gpu"
_SECTIONS = ("bf16", "fp16", "torch_autocast", "zero_optimization", "timers")


@dataclass(frozen=True)
class DeepSpeedSettings:
    source: str
    written: dict[str, Any]  # Without the values that say "auto".
    precision: Precision

    @property
    def zero_stage(self) -> int:
        return self.written.get("zero_optimization", {}).get("stage", 0)

    def micro_batches(self, batch: int, ranks: int) -> int:
        """Count the passes of gradient accumulation into which a rank cuts its share of a step."""
        at_once = self.written.get(_MICRO_BATCH, batch)
        return max(self.written.get(_ACCUMULATION, 1), -(-batch // (ranks * at_once)))

    def for_engine(self, micro_batches: int, clip: float | None) -> dict[str, Any]:
        config = {key: value for key, value in self.written.items() if key not in _RECIPE_OWNS}
        name, autocast = self.precision.name, self.precision.autocast
        for key in ("bf16", "fp16"):
            config[key] = {**config.get(key, {}), "enabled": name == key and not autocast}
        config["torch_autocast"] = {**config.get("torch_autocast", {}), "enabled": autocast}
        if autocast:
            config["torch_autocast"]["dtype"] = "bfloat16" if name == "bf16" else "float16"
        if (
            self.zero_stage in (1, 2)
            and clip is None
            and self.precision.dtype != torch.float16
            and self.precision.weight_type == torch.float32
        ):
            zero = config["zero_optimization"]
            if not zero.get("offload_optimizer"):
                config["zero_optimization"] = {"compute_grad_norm": False, **zero}
        # DeepSpeed's timer would wait for a GPU twice in every pass.
        config["timers"] = {"throughput": {"enabled": False}, **config.get("timers", {})}
        return {
            **config,
            _ACCUMULATION: micro_batches,
            _MICRO_BATCH: 1,  # Only DeepSpeed's own statistics read it.
            "gradient_clipping": clip or 0.0,  # Left out, it would be 1.0.
            "zero_allow_untested_optimizer": True,
            "zero_force_ds_cpu_optimizer": False,
        }

    def for_inference(self) -> dict[str, Any]:
        """Return a config that partitions as this one does, and casts nothing."""
        zero = dict(self.written["zero_optimization"])
        zero.pop("offload_optimizer", None)
        return {"zero_optimization": zero, _MICRO_BATCH: 1}

    def at_once(self, samples: int) -> "DeepSpeedSettings":
        """Return these settings with at most so many samples in a rank's pass."""
        return replace(self, written=self.written | {_MICRO_BATCH: samples})


def find_config(name: str) -> Path:
    """Find a file, or a shipped config by its name or its path in a checkout."""
    path, folder = Path(name), resource_folder("ds_configs")
    if path.is_file():
        return path
    shipped = sorted(config.stem for config in folder.glob("*.json"))
    if path.stem in shipped and str(path.parent) in (".", "ds_configs"):
        return folder / f"{path.stem}.json"
    raise UserError(f"'{name}' is no file and no DeepSpeed config. {suggest(path.stem, shipped)}")


def default_config(ranks: int) -> str:
    """Choose a config. One rank has nothing to partition, so ZeRO would only slow it down."""
    return "zero0" if ranks == 1 else "zero2"


def load_settings(name: str, device: torch.device | Gpu) -> DeepSpeedSettings:
    path = find_config(name)
    try:
        config = json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}."
        ) from None
    except UnicodeDecodeError as error:
        raise UserError(f"{path}, byte {error.start:,}: not UTF-8. Save it as UTF-8.") from None
    if not isinstance(config, dict):
        raise UserError(f"{path} is not a DeepSpeed config. It must be a JSON object.")
    for key in _SECTIONS:
        if not isinstance(config.get(key, {}), dict):
            raise UserError(f"{path}: '{key}' must be an object, as in ds_configs/zero2.json.")
    known = [*_SECTIONS, _ACCUMULATION, _MICRO_BATCH]
    for key in config.keys() - known:
        # DeepSpeed ignores a key that it does not know.
        if meant := difflib.get_close_matches(key, known, n=1, cutoff=0.88):
            raise UserError(f"{path}: unknown key '{key}'. Did you mean '{meant[0]}'?")
    written = _without_auto(config)
    for key in (_ACCUMULATION, _MICRO_BATCH):
        if type(written.get(key, 1)) is not int or written.get(key, 1) < 1:
            raise UserError(f"{path}: '{key}' is {written[key]!r}. It must be a count above 0.")
    stage = written.get("zero_optimization", {}).get("stage", 0)
    if type(stage) is not int or not 0 <= stage <= 3:
        raise UserError(f"{path}: zero_optimization.stage is {stage!r}. It must be 0, 1, 2 or 3.")
    for key in ("offload_optimizer", "offload_param"):
        offload = written.get("zero_optimization", {}).get(key)
        if not isinstance(offload, dict | None):
            raise UserError(f'{path}: {key} is {offload!r}. It must be like {{"device": "cpu"}}.')
        if offload and offload.get("device") == "nvme":
            raise UserError(f'{path}: {key} to NVMe cannot be checkpointed. Offload to "cpu".')
    for key, owner in _RECIPE_OWNS.items():
        if key in written:
            log.warning(f"{path} sets '{key}', but the recipe's stages.*.{owner} wins.")
    return DeepSpeedSettings(str(path), written, choose_precision(config, device, str(path)))


def _without_auto(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_auto(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if value != "auto"
    }


def check_compiling(
    running: RunningSettings, settings: DeepSpeedSettings, device: torch.device | Gpu
) -> None:
    if not running.compile:
        return
    if settings.zero_stage == 3:
        raise UserError(
            f"running.compile does not go with the ZeRO 3 of {settings.source}, which fetches "
            "weights within a pass. Switch it off, or take zero2."
        )
    require_compiler(device.type, "running.compile")
