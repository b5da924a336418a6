import pytest

from paracap.data_shards.common.errors import UserError
from paracap.trainer.recipes import load_recipe, recipe_text, shipped_recipes
from paracap.trainer.recipes.reference import key_table
from tests.support import ROOT

MINIMAL = "stages:\n  - name: only\n    tasks: {caption: {}}\n"


def load_text(tmp_path, text, *settings):
    (tmp_path / "mine.yaml").write_text(text)
    return load_recipe(str(tmp_path / "mine.yaml"), settings)


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_resolved_recipe_loads_as_itself(name, tmp_path):
    assert load_text(tmp_path, recipe_text(load_recipe(name))) == load_recipe(name)


def test_masumura_has_the_papers_settings():
    recipe = load_recipe("masumura")
    model = recipe.model
    assert (model.encoder_layers, model.decoder_layers, model.heads) == (3, 3, 4)
    assert (model.width, model.feed_forward, model.activation, model.dropout) == (
        256,
        2048,
        "gelu",
        0.1,
    )
    assert round(recipe.data.paired_share * 113_287) == 40_000
    assert (recipe.decoding.beam, recipe.tokenizer.min_count) == (20, 1)
    for stage, pairs in zip(recipe.stages, (20, 5), strict=True):
        (task,) = stage.tasks.chosen().values()
        assert task.batch == round(64 / pairs)
        assert (task.label_smoothing, task.average, stage.optimizer.name) == (
            0.1,
            "source",
            "radam",
        )


@pytest.mark.parametrize(
    ("decoder", "layers", "epochs", "peak"),
    [
        ("transformer", 6, 15, (512 * 20_000) ** -0.5),
        ("updown", 2, 20, 5e-4),
        ("att2in", 2, 20, 5e-4),
    ],
)
def test_wen_has_the_papers_settings(decoder, layers, epochs, peak):
    recipe = load_recipe(f"wen-{decoder}")
    assert (recipe.model.decoder, recipe.model.encoder_layers, recipe.model.width) == (
        decoder,
        layers,
        512,
    )
    assert (recipe.tokenizer.min_count, recipe.data.max_tokens, recipe.decoding.beam) == (5, 16, 2)
    assert [stage.epochs for stage in recipe.stages] == [epochs, epochs, 20]
    assert [stage.optimizer.learning_rate for stage in recipe.stages] == pytest.approx(
        [peak, peak, 1e-5]
    )
    _, caption, last = recipe.stages
    assert (
        caption.transfer,
        caption.tasks.caption.constraint.alpha,
        caption.tasks.caption.constraint.margin,
    ) == (
        "decoder",
        1,
        0,
    )
    assert (last.tasks.self_critical.batch, last.tasks.self_critical.baseline) == (10, "greedy")


def test_settings_go_by_a_stages_name_or_number():
    settings = [
        "stages.caption.optimizer.learning_rate=1e-4",
        "stages.0.epochs=7",
        "data.max_tokens=null",
    ]
    recipe = load_recipe("scenes", settings)
    assert recipe.stages[1].optimizer.learning_rate == 1e-4
    assert (recipe.stages[0].epochs, recipe.data.max_tokens) == (7, None)


def test_a_setting_changes_one_user_of_a_yaml_alias(tmp_path):
    text = "stages:\n- {name: a, tasks: &t {caption: {batch: 2}}}\n- {name: b, tasks: *t}\n"
    recipe = load_text(tmp_path, text, "stages.b.tasks.caption.batch=9")
    assert [stage.tasks.caption.batch for stage in recipe.stages] == [2, 9]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("model:\n  widht: 8", "line 5: unknown key 'model.widht'. Did you mean 'width'"),
        ("    optimizer: {learning_rat: 1}", "line 4: .*Did you mean 'learning_rate'"),
        ("  - {name: b, tasks: {captoin: {}}}", "line 4: .*Did you mean 'caption'"),
        ("    epochs: many", "line 4: 'stages.0.epochs' is 'many'"),
        ("    epochs: true", "valid integer"),
        ("    transfer: all", "'none', 'encoder', 'decoder' or 'both'"),
        ("model: {width: 10, heads: 4}", "multiple of heads"),
        ("  - {name: only, tasks: {caption: {}}}", "two stages are named 'only'"),
        ("  - {name: b, tasks: {paraphrase: {}}, validation: {monitor: CIDEr}}", "caption task"),
        ("seed: 1\nseed: 2", "line 5: .*'seed' comes twice"),
        ("model: [", "not valid YAML"),
        ("  - {name: b, tasks: {caption: {constraint: {}}}}", "stage 'b' has no text encoder"),
        ("  - {name: b, tasks: {self_critical: {samples: 1}}}", "line 4: .*2 samples or more"),
        ("  - {name: b, tasks: {self_critical: {}}}", "set validation.monitor to CIDEr"),
        ("version: 2", "Upgrade Paracap"),
    ],
)
def test_a_bad_recipe_is_refused_with_the_line_and_the_fix(tmp_path, more, message):
    with pytest.raises(UserError, match=rf"mine\.yaml.*{message}"):
        load_text(tmp_path, MINIMAL + more)


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("scenes", "model.dropuot=0.2", "^--set model.dropuot=0.2: .*Did you mean 'dropout'"),
        ("scenes", "stages.captions.epochs=1", "Did you mean 'caption'"),
        ("scenes", "epochs=1", "Did you mean 'stages.paraphrase.epochs'"),
        ("scenes", "stages.1.validation.beam=251", "less than or equal to 250"),
        ("scenes", "decoding.max_length=10001", "less than or equal to 10000"),
        ("scenes", "seed", "write KEY=VALUE"),
        ("scenes", "model.width.x=1", "has no keys"),
        ("flicker8k", "seed=1", "Did you mean 'flickr8k'"),
    ],
)
def test_a_bad_flag_is_refused(name, setting, message):
    with pytest.raises(UserError, match=message):
        load_recipe(name, [setting])


def test_the_docs_list_every_key_and_their_example_loads(tmp_path):
    page = (ROOT / "docs/recipes.md").read_text()
    assert key_table() in page, (
        "Paste in what `python -m paracap.trainer.recipes.reference` prints."
    )
    assert len(load_text(tmp_path, page.split("```yaml")[1].split("```")[0]).stages) == 2
