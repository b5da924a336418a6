import json
import math

import pytest
import torch

from paracap.data_shards.common.errors import UserError
from paracap.trainer.distributed.launch import was_launched
from paracap.trainer.engine.config import load_settings
from paracap.trainer.engine.engine import prepare_deepspeed
from paracap.trainer.engine.optimizers import build_optimizer, schedule_factor
from paracap.trainer.recipes.schema import OptimizerSettings, ScheduleSettings
from paracap.trainer.training.stopping import EarlyStopping

CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def written(tmp_path):
    def load(config):
        (tmp_path / "mine.json").write_text(json.dumps(config))
        return load_settings(str(tmp_path / "mine.json"), CPU)

    return load


@pytest.mark.parametrize(
    "name", ["zero0", "zero1", "zero2", "ds_configs/zero3.json", "zero3_offload"]
)
@pytest.mark.parametrize(
    ("device", "ability", "expected"),
    [
        (CPU, {"avx2": True}, "fp32"),
        (CPU, {"amx_bf16": True}, "bf16"),
        (GPU, (9, 0), "bf16"),
        (GPU, (7, 5), "fp16"),
        (GPU, (6, 1), "fp32"),
    ],
)
def test_shipped_configs_follow_the_hardware(name, device, ability, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: ability)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: ability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "This card")
    settings = load_settings(name, device)
    assert settings.precision.name == expected
    assert "because the config says auto" in str(settings.precision)
    config = settings.for_engine(1, None)
    assert config["torch_autocast"]["enabled"] == (expected != "fp32")
    assert '"auto"' not in json.dumps(config)
    assert not config["timers"]["throughput"]["enabled"]
    if name in ("zero1", "zero2") and expected != "fp16":
        assert not config["zero_optimization"]["compute_grad_norm"]


def test_a_written_precision_wins_over_the_hardware(written, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    assert (
        written({"bf16": {"enabled": False}, "fp16": {"enabled": "auto"}}).precision.name == "fp32"
    )
    assert (
        written({"bf16": {"enabled": "auto"}, "fp16": {"enabled": True}}).precision.name == "fp16"
    )


def test_the_recipe_wins_its_own_settings_and_says_so(written, caplog):
    settings = written({"gradient_clipping": 5, "optimizer": {}, "train_batch_size": "auto"})
    assert settings.for_engine(1, None)["gradient_clipping"] == 0
    assert "optimizer" not in settings.for_engine(1, None)
    assert "sets 'gradient_clipping', but the recipe's" in caplog.text
    assert "train_batch_size" not in caplog.text


def test_a_micro_batch_size_sets_the_accumulation(written):
    assert written({"train_micro_batch_size_per_gpu": 4}).micro_batches(33, 2) == 5


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"bf16": {"enabled": True}, "fp16": {"enabled": True}}, "Keep one"),
        ({"bf16": True}, "must be an object"),
        ({"bf16": {"enabled": "yes"}}, "true, false or"),
        ({"gradient_accumulation_steps": 0}, "above 0"),
        ({"zero_optimization": {"stgae": 2}}, "stgae"),
        ({"zero_optimization": {"stage": "two"}}, "stage"),
        ({"zero_optimization": {"stage": "3"}}, "must be 0, 1, 2 or 3"),
        ({"zero_optimization": {"stage": 3, "offload_param": {"device": "nvme"}}}, "NVMe"),
        ({"zero_optimization": {"stage": 2, "offload_optimizer": "cpu"}}, "must be like"),
        ({"zero_optimisation": {"stage": 2}}, "Did you mean 'zero_optimization'"),
    ],
)
def test_a_bad_config_is_refused(written, group, config, message):
    with pytest.raises(UserError, match=rf"mine\.json.*{message}"):
        prepare_deepspeed(written(config))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("constant", [0.25, 1, 1, 1]),
        ("noam", [0.25, 1, math.sqrt(4 / 15), math.sqrt(4 / 24)]),
        ("cosine", [0.25, 1, 0.5, (1 + math.cos(math.pi * 19 / 20)) / 2]),
        ("linear", [0.25, 1, 0.5, 0.05]),
        ("step", [0.25, 1, 0.5, 0.25]),
    ],
)
def test_schedules(name, expected):
    schedule = ScheduleSettings(name=name, warmup_steps=4, decay=0.5, decay_epochs=2)
    assert [schedule_factor(schedule, step, [24], 5) for step in (0, 3, 14, 23)] == pytest.approx(
        expected
    )


@pytest.mark.parametrize("kind", [torch.optim.RAdam, torch.optim.Adam, torch.optim.AdamW])
def test_optimizers_decay_matrices_only(kind):
    settings = OptimizerSettings(name=kind.__name__.lower(), weight_decay=0.1, beta2=0.9)
    optimizer = build_optimizer(torch.nn.Linear(2, 2).parameters(), settings)
    assert type(optimizer) is kind
    decays = {group["params"][0].ndim: group["weight_decay"] for group in optimizer.param_groups}
    assert (decays, optimizer.defaults["betas"]) == ({2: 0.1, 1: 0}, (0.9, 0.9))


def test_with_nothing_to_go_by_the_newest_weights_win():
    stopping = EarlyStopping()
    assert [stopping.improves({}, "loss", step) for step in (1, 2)] == [True, True]
    assert [stopping.improves({"CIDEr": 1}, "CIDEr", step) for step in (3, 4)] == [True, False]


@pytest.mark.parametrize(
    ("wanted", "later", "expected"),
    [
        ("CIDEr", [(2.23, 0.57), (2.24, 1.37), (2.20, 1.27)], [True, False, True]),
        ("CIDEr", [(2.23, 0.25), (2.24, 0.1), (2.10, 0.1)], [False, False, True]),
        ("loss", [(2.23, 0.57), (2.24, 1.37)], [False, False]),
    ],
)
def test_a_loss_that_stands_in_for_a_score_does_not_undo_a_training_alone(wanted, later, expected):
    stopping = EarlyStopping()
    found = [
        stopping.improves({"loss": loss, "CIDEr": score}, "loss", step, wanted)
        for step, (loss, score) in enumerate([(2.14, 0.25), *later])
    ]
    assert found == [True, *expected]


def test_sruns_variables_become_the_usual_ones(monkeypatch):
    environment = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "1"}
    monkeypatch.setattr("os.environ", environment)
    with pytest.raises(UserError, match="MASTER_ADDR"):
        was_launched()
    environment |= {"MASTER_ADDR": "n1", "MASTER_PORT": "1"}
    assert was_launched()
    assert [environment[name] for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")] == ["3", "4", "1"]


@pytest.mark.parametrize(
    ("nodes", "count", "first"),
    [("gpu[07-09,12],big1", 5, "gpu07"), ("a,b[1-2]", 3, "a"), ("n1", 1, "127.0.0.1")],
)
def test_a_bare_srun_meets_on_its_first_node(monkeypatch, nodes, count, first):
    numbers = {"STEP_NUM_TASKS": 8, "STEP_NUM_NODES": count, "STEP_NODELIST": nodes}
    numbers |= {"PROCID": 3, "LOCALID": 1, "JOB_ID": 7, "STEP_ID": 0}
    environment = {f"SLURM_{name}": str(value) for name, value in numbers.items()}
    monkeypatch.setattr("os.environ", environment)
    assert was_launched()
    assert environment["MASTER_ADDR"] == first
