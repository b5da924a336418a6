"""A study's file, and the trainings that it stands for."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from paracap.data_shards.common.errors import UserError, suggest
from paracap.data_shards.common.files import check_version, fingerprint
from paracap.data_shards.readers.text import read_text
from paracap.trainer.recipes import explain_value, load_recipe, section_of, shipped_recipes
from paracap.trainer.recipes.documents import line_of, parse
from paracap.trainer.recipes.schema import Recipe
from paracap.trainer.settings import Section
from paracap.trainer.studies.sweeps import combinations, full_key, swept_name

VERSION = 1
_FOLDER = Path(__file__).with_name("shipped")

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]*$")]


class Setup(Section):
    name: Name
    recipe: str
    set: list[str] = Field(default=[])
    data: Name | None = None
    text: Name | None = None


class Cell(Section):
    name: Name
    setup: str | None = None
    set: list[str] = Field(default=[])
    sweep: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default={})
    until: str | None = None
    seeds: list[int] = Field(default=[0, 1, 2], min_length=1)
    against: str | None = None
    paper: dict[str, float] = Field(default={})


class SweptCell(Cell):
    """A cell with one value for each key of its sweep, if it has one."""

    family: str  # The name in the file.
    values: dict[str, Any]


class StudyFile(Section):
    version: int = 1
    setups: Annotated[list[Setup], Field(min_length=1)]
    cells: list[Cell] = Field(default=[])
    cells_of: str | None = None
    seeds: Annotated[list[int], Field(min_length=1)] | None = None


@dataclass(frozen=True)
class Trial:
    """A trial is the training of one cell with one seed."""

    cell: SweptCell
    recipe: Recipe
    data: str | None
    text: str | None = None

    @property
    def name(self) -> str:
        return f"{self.cell.name}.{self.recipe.seed}"

    def key(self, stages: int | None = None) -> str:
        """Return a fingerprint that is equal for trials whose first `stages` train alike."""
        # Without the defaults, a key that a later Paracap adds changes nothing.
        settings = self.recipe.model_dump(exclude={"running", "version"}, exclude_defaults=True)
        if stages is None:  # Score files hold this one, which takes 128 for that key's default.
            data = settings.pop("data", {})
            if "max_tokens" in self.recipe.data.model_fields_set:
                data["max_tokens"] = self.recipe.data.max_tokens
            if data.get("max_tokens") == 128:
                del data["max_tokens"]
            settings |= {"data": data} if data else {}
        first = {**settings, "stages": settings["stages"][:stages]}
        return fingerprint([self.data, first, *[self.text] * bool(self.text)])


@dataclass(frozen=True)
class Study:
    name: str
    cells: list[SweptCell]
    trials: list[Trial]

    def groups(self) -> list[list[Trial]]:
        """Group the trials that share their first stage. Groups can run at the same time."""
        groups: dict[str, list[Trial]] = {}
        for trial in sorted(self.trials, key=lambda trial: trial.recipe.seed):
            groups.setdefault(trial.key(1), []).append(trial)
        return list(groups.values())


def shipped_studies() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.yaml"))


def load_study(
    name: str,
    settings: Sequence[str] = (),
    seeds: list[int] | None = None,
    run_version: int | None = None,
) -> Study:
    """Load a study. The `settings` of --set and the `seeds` override those in its file."""
    path, study = _read(name, Path())
    listed = (_read(study.cells_of, path.parent)[1].cells if study.cells_of else []) + study.cells
    cells = [one for cell in listed for one in _swept(cell, seeds or study.seeds or cell.seeds)]
    names, setups = [cell.name for cell in cells], {setup.name: setup for setup in study.setups}
    if not cells:
        raise UserError(f"{path} has no cells. Add some, such as cells: [{{name: plain}}]")
    trials = []
    for cell in cells:
        place = f"{path}, cell {cell.name}"
        if names.count(cell.name) > 1 or len(set(cell.seeds)) < len(cell.seeds):
            raise UserError(f"{place}: its name or one of its seeds comes twice. Change one.")
        _require_known(cell.against, names, f"{place}: there is no cell")
        _require_known(cell.setup, list(setups), f"{place}: there is no setup")
        setup = setups[cell.setup] if cell.setup else study.setups[0]
        source = setup.recipe if setup.recipe in shipped_recipes() else path.parent / setup.recipe
        try:
            recipe = _recipe_of(cell, str(source), setup, settings, run_version)
        except UserError as error:
            raise UserError(f"{place}: {error}") from None
        for seed in cell.seeds:
            trials.append(
                Trial(cell, recipe.model_copy(update={"seed": seed}), setup.data, setup.text)
            )
    return Study(path.stem, cells, trials)


def _swept(cell: Cell, seeds: list[int]) -> Iterator[SweptCell]:
    for values in combinations(cell.sweep):
        own = {"name": swept_name(cell.name, values), "family": cell.name, "values": values}
        yield SweptCell.model_validate({**dict(cell), **own, "seeds": seeds})


def _recipe_of(
    cell: SweptCell, source: str, setup: Setup, settings: Sequence[str], run_version: int | None
) -> Recipe:
    def loaded(*swept: str) -> Recipe:
        changes = [*setup.set, *cell.set, *settings, *swept]
        if "seed" in map(_key_of, changes):
            raise UserError("a study sets the seed itself. Give --seeds, or key seeds.")
        recipe = load_recipe(source, [*changes, "running.report_split=val"], run_version)
        stages = [stage.name for stage in recipe.stages]
        _require_known(cell.until, stages, "there is no stage")
        kept = recipe.stages[: stages.index(cell.until) + 1] if cell.until else recipe.stages
        return recipe.model_copy(update={"stages": kept})

    recipe = loaded()
    swept = {full_key(key, recipe, bool(setup.text)): value for key, value in cell.values.items()}
    if len(swept) < len(cell.values) or swept.keys() & set(map(_key_of, settings)):
        raise UserError("a key of its sweep comes twice, or also in --set. Leave one out.")
    changes = (f"{key}={json.dumps(value, default=str)}" for key, value in swept.items())
    return loaded(*changes) if swept else recipe


def _key_of(setting: str) -> str:
    return setting.partition("=")[0].strip()


def _require_known(name: str | None, known: list[str], fault: str) -> None:
    if name is not None and name not in known:
        raise UserError(f"{fault} '{name}'. {suggest(name, known)}")


def _read(name: str, beside: Path) -> tuple[Path, StudyFile]:
    path = _FOLDER / f"{name}.yaml" if name in shipped_studies() else beside / name
    if not path.is_file():
        raise UserError(f"'{name}' is no file and no study. {suggest(name, shipped_studies())}")
    text = read_text(path)
    document = parse(text, str(path))
    if not isinstance(document, dict):
        raise UserError(f"{path} is not a study. It must hold the YAML keys setups and cells.")
    check_version(document.get("version", 1), VERSION, path)
    try:
        return path, StudyFile.model_validate(document)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise UserError(f"{path}, line {line_of(text, fault['loc'])}: {_explain(fault)}") from None


def _explain(fault: Any) -> str:
    first, *rest = location = fault["loc"]
    if fault["type"] == "extra_forbidden":
        section: Any = section_of(StudyFile.model_fields[first].annotation) if rest else StudyFile
        return f"unknown key '{location[-1]}'. {suggest(str(location[-1]), section.model_fields)}"
    return explain_value(fault, ".".join(map(str, location)), "letters, digits and . _ + -")
