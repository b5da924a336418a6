"""What a CPU can show of the GPU's path. The meta device takes that path, and holds no values."""

import copy

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from paracap.trainer.decoding.beam import beam_search
from paracap.trainer.decoding.options import Decoding
from paracap.trainer.decoding.rules import Rules
from paracap.trainer.decoding.sampling import sample
from paracap.trainer.inference.generation import search
from paracap.trainer.models import compiling
from paracap.trainer.models.batches import to_device
from paracap.trainer.models.kernels import softmax
from paracap.trainer.models.sizes import most_decoded_rows
from paracap.trainer.tasks.losses import compiled_losses
from paracap.trainer.training.data.inputs import Inputs
from paracap.trainer.training.train import train
from tests.decoding.test_search import IMAGES, lively_model, pack_regions
from tests.support import (
    DECODERS,
    build_task,
    gradients,
    random_model,
    random_samples,
    tiny_recipe,
)

CPU, META = torch.device("cpu"), torch.device("meta")
SHALLOW = {"encoder_layers": 1, "decoder_layers": 1}
SETTINGS = {
    "caption": {"constraint": {}},
    "paraphrase": {},
    "reconstruction": {},
    "self_critical": {},
}


def make_task(name, device=CPU):
    text_encoder = random_model(seed=1, **SHALLOW).to(device)
    return build_task(name, SETTINGS[name], random_samples(), text_encoder=text_encoder)


def epoch():
    """Twenty batches, of 2 to 6 images."""
    return [random_samples((2, 3, 5, 2, 4, 3)[: 2 + seed % 5], seed) for seed in range(20)]


@pytest.fixture
def graphs(monkeypatch):
    """It traces the backward pass too, but builds no C++."""
    counter = CompileCounterWithBackend("aot_eager")
    monkeypatch.setattr(compiling, "BACKEND", counter)
    torch.compiler.reset()
    yield counter
    torch.compiler.reset()


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("name", SETTINGS)
def test_no_pass_reads_a_value_on_the_host(name, decoder):
    model = random_model(decoder=decoder, dropout=0.1, lstm_dropout=0.1, **SHALLOW)
    model, task = model.to(META).train(), make_task(name, META)
    batch = to_device(task.prepare(random_samples((2, 3)), 0), META)
    if task.generates:
        samples, advantages = [[[5], [6, 7]], [[4, 4, 8], [9]]], torch.ones(2, 2)
        encoded = model.encode(batch.source)
        loss = task.policy_loss(model, batch.source, encoded, samples, advantages)
    else:
        loss = sum(task.losses(model, batch).values())
    loss.backward()
    assert all(p.grad.is_meta for part in task.parts for p in getattr(model, part).parameters())
    with pytest.raises(RuntimeError, match="meta"):
        loss.item()


class _Steps(TorchDispatchMode):
    """Lists the operations of each step of a decoding, with their shapes and plain arguments."""

    def __init__(self, state):
        super().__init__()
        self.steps, self.sources, self.device = [[]], state.sources, state.device
        self._state, self.select = state, state.select

    def step(self, *arguments):
        self.steps.append([])
        return self._state.step(*arguments)

    def __torch_dispatch__(self, function, types, arguments, options=None):
        shapes = tree_map_only(torch.Tensor, torch.Tensor.size, arguments)
        self.steps[-1].append((function, shapes))
        return function(*arguments, **options or {})


SEARCHES = {
    "beam": lambda state, rules: beam_search(state, rules, 3, 1.0, 2),
    "sampling": lambda state, rules: sample(state, rules, 2, 1.0, None, with_greedy=True),
}


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("method", SEARCHES)
@pytest.mark.usefixtures("fixed_shapes")
def test_a_gpus_steps_are_all_the_same_and_few_wait(method, decoder, monkeypatch):
    """The meta device refuses every read but the one that is counted here."""
    model, reads = random_model(decoder=decoder, **SHALLOW).to(META), []

    def read(tensor):
        reads.append(len(recorded.steps) - 1)
        if reads[-1] > 20:
            raise EOFError
        return [number > 0 for number in range(len(tensor))]  # The first source has ended.

    with torch.no_grad():
        encoded = model.encode(to_device(pack_regions(IMAGES), META))
        recorded = _Steps(model.start(encoded, 100))
        monkeypatch.setattr(torch.Tensor, "tolist", read)
        with recorded, pytest.raises(EOFError):
            SEARCHES[method](recorded, Rules.of(model.spec.tokenizer, 99))
    assert reads == [4, 8, 12, 16, 20, 24]
    usual = [step for number, step in enumerate(recorded.steps) if number > 2 and number % 4]
    assert len(usual[0]) > 30 and all(step == usual[0] for step in usual)


def test_a_gpu_decodes_more_rows_at_once_the_more_memory_it_has():
    assert [most_decoded_rows(True, size << 30, False) for size in (4, 16, 80)] == [400, 1024, 4000]
    assert (
        most_decoded_rows(False, 80 << 30, False) == most_decoded_rows(True, 80 << 30, True) == 400
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_loss_holds_one_piece_of_the_logits(dtype, monkeypatch):
    items, words, sizes = 100, 1000, []

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments, options=None):
            if function.namespace == "paracap":  # Look inside.
                with self:
                    return softmax._cross_entropy._init_fn(*arguments)
            result = function(*arguments, **options or {})
            sizes.extend([result.numel()] if isinstance(result, torch.Tensor) else [])
            return result

    monkeypatch.setitem(softmax._PIECE_ELEMENTS, "cpu", 30 * words)
    layer, hidden = softmax.Softmax(4, words), torch.randn(items, 4, requires_grad=True)
    with Sizes(), torch.autocast("cpu", torch.bfloat16, enabled=dtype != torch.float32):
        layer(hidden, torch.arange(items), torch.ones(items), 0.1, None).backward()
    assert max(sizes) == 25 * words


@pytest.mark.parametrize(
    ("name", "decoder", "most"),
    [
        ("caption", "transformer", 2),
        ("paraphrase", "transformer", 2),
        ("caption", "att2in", 6),
        ("caption", "updown", 6),
    ],
)
@pytest.mark.slow
def test_an_epoch_compiles_to_a_few_whole_graphs_with_the_same_gradients(
    name, decoder, most, graphs
):
    eager, task = random_model(decoder=decoder, **SHALLOW).train(), make_task(name)
    model = copy.deepcopy(eager)
    (losses,) = compiled_losses(model, [task])
    for samples in epoch():
        batch = task.prepare(samples, 0)
        fast, slow = losses(batch), task.losses(eager, batch)
        torch.testing.assert_close(fast, slow)
        torch.testing.assert_close(
            torch.autograd.grad(sum(fast.values()), [*model.parameters()], materialize_grads=True),
            gradients(sum(slow.values()), eager),
            atol=2e-5,
            rtol=1e-4,
        )
    assert 0 < graphs.frame_count <= most


@pytest.mark.slow
def test_a_compiled_self_critical_step_runs_through_the_engine(graphs, small_data, group, tmp_path):
    stages = """stages=[{name: reward, max_steps: 1, tasks: {self_critical: {batch: 3}},
        validation: {images: 2, monitor: CIDEr}}]"""
    shallow = ["model.encoder_layers=1", "model.decoder_layers=1", "decoding.max_length=3"]
    recipe = tiny_recipe(stages, *shallow, "model.dropout=0.1", "running.compile=true")
    train(recipe, Inputs(small_data), tmp_path / "run", "zero2", group)
    assert graphs.frame_count >= 3  # The encoder, a step of sampling, and the scoring pass.


@pytest.mark.slow
@pytest.mark.usefixtures("either_shapes")
def test_compiled_decoding_writes_the_same(graphs):
    eager = lively_model(**SHALLOW)
    model = copy.deepcopy(eager)
    model.compile_parts()
    for count in (6, 5, 4, 3):
        found, expected = (
            search([network], [pack_regions(IMAGES[:count])], Decoding(3, 1.0, 4 + count))
            for network in (model, eager)
        )
        assert [best.tokens for (best,) in found] == [best.tokens for (best,) in expected]
    assert 0 < graphs.frame_count <= 6
