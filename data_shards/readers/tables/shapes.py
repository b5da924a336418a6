"""Turn the usual shapes of JSON into plain rows: objects keyed by picture, chats and exports."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from paracap.data_shards.readers.reading import BrokenEntryError, Reading
from paracap.data_shards.readers.splits import split_word
from paracap.data_shards.readers.tables.columns import (
    find_columns,
    holds_captions,
    is_picture_name,
    is_sentence,
    is_url,
    name_rank,
)

Reshape = Callable[[Any, str, Reading], Any]  # From an entry and its place to a row.

_KEYS_PROBED = 100
_CHAT_KEYS = ("conversations", "messages", "conversation")
_ANSWERERS = ("gpt", "assistant", "model", "bot")


def entries_of(document: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield the rows of a JSON document, each with its place."""
    if isinstance(document, list) and not any(isinstance(v, str) for v in document[:1]):
        yield from ((f"{name}, entry {n}", entry) for n, entry in enumerate(document))
    elif not isinstance(document, dict):
        yield f"{name}, line 1", document
    elif _is_split_frame(document):
        for number, cells in enumerate(document["data"]):
            yield f"{name}, data[{number}]", dict(zip(document["columns"], cells, strict=True))
    elif _is_by_split(document):
        for key, rows in document.items():
            for place, entry in (
                entries_of(rows, f"{name}, {key}") if split_word(key) and rows else ()
            ):
                yield place, {"split": key} | entry if isinstance(entry, dict) else entry
    elif _is_by_column(document):
        first = next(iter(document.values()))
        for row in first if isinstance(first, dict) else range(len(first)):
            yield f"{name}, entry {row}", {key: cells[row] for key, cells in document.items()}
    elif _is_by_picture(document):
        yield from ((f"{name}, key {key[:80]!r}", _row(key, v)) for key, v in document.items())
    else:
        yield name, {key: _as_rows(value) for key, value in document.items()}


def _is_split_frame(document: dict[str, Any]) -> bool:
    """Recognise {"columns": [...], "data": [[...], ...]}, which pandas can write."""
    names, rows = document.get("columns"), document.get("data")
    if not (isinstance(names, list) and isinstance(rows, list)):
        return False
    fit = all(isinstance(cells, list) and len(cells) == len(names) for cells in rows)
    return fit and all(isinstance(name, str) for name in names)


def _is_by_split(document: dict[str, Any]) -> bool:
    """Recognise {"train": [...], "test": [...]}, perhaps beside some facts about the file."""
    splits = [value for key, value in islice(document.items(), _KEYS_PROBED) if split_word(key)]
    others = (value for key, value in document.items() if not split_word(key))
    if not any(splits) or any(isinstance(value, list) and value for value in others):
        return False
    return all(
        isinstance(rows, dict | list) and (isinstance(rows, dict) or _are_objects(rows))
        for rows in splits
    )


def _are_objects(values: list[Any]) -> bool:
    return all(isinstance(value, dict) for value in values[:1])


def _is_by_column(document: dict[str, Any]) -> bool:
    """Recognise {"image": [...], "caption": [...]}, and the same with pandas' numbered rows."""
    first = next(iter(document.values()), None)
    if len(document) < 2 or not isinstance(first, dict | list) or not first:
        return False
    if any(
        type(cells) is not type(first) or len(cells) != len(first) for cells in document.values()
    ):
        return False
    if isinstance(first, dict):
        numbered = all(key.isdecimal() for key in first) and not any(map(_is_key, document))
        return numbered and all(cells.keys() == first.keys() for cells in document.values())
    named = any(
        isinstance(cells[0], str) and is_picture_name(cells[0]) for cells in document.values()
    )
    flat = not any(_are_objects(cells) for cells in document.values())
    return flat and (named or holds_captions(find_columns(tuple(document))))


def _is_key(text: str) -> bool:
    return is_picture_name(text) or is_url(text) or text[:1].isdigit()


def _is_by_picture(document: dict[str, Any]) -> bool:
    """Recognise an object whose keys are the names or ids of pictures."""
    keys = list(islice(document, _KEYS_PROBED))
    if 2 * sum(map(_is_key, keys)) > len(keys) and "sentences" not in find_columns(tuple(keys)):
        return True
    if len(keys) < 2 or find_columns(tuple(keys)):
        return False
    values = [document[key] for key in keys]
    if all(isinstance(value, dict) for value in values):
        return all(value.keys() & values[0].keys() for value in values) and not any(
            map(_is_by_picture, values[:1])
        )
    if all(any(map(str.isdigit, key)) for key in keys):
        return True
    texts = [value[0] if isinstance(value, list) and value else value for value in values]
    return 2 * sum(map(is_sentence, texts)) > len(texts) and not any(
        isinstance(text, str) and is_picture_name(text) for text in texts
    )


def _row(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        is_nested = isinstance(value, list) and value and _are_objects(value)
        return {"image": key, "entries" if is_nested else "caption": value}
    has_own = any(name_rank("picture", name) is not None for name in value)
    return {"key" if has_own else "image" if is_picture_name(key) else "image_id": key} | value


def _as_rows(value: Any) -> Any:
    """Turn an inner object that is keyed by picture into a list of rows."""
    if isinstance(value, dict) and value and all(map(_is_key, islice(value, _KEYS_PROBED))):
        return [_row(key, inner) for key, inner in value.items()]
    return value


def find_reshape(first: Sequence[Any]) -> Reshape | None:
    """Return what makes plain rows of entries like these, if they need it."""
    objects = [entry for entry in first if isinstance(entry, dict)]
    if any(_turns(entry) for entry in objects):
        return _chat_row
    if any(_is_task(entry) for entry in objects):
        fields = {name for entry in objects for name in _answers(entry, "text")}
        return partial(_task_row, fields)
    if any("annotation_id" in entry for entry in objects):
        return _short_task_row
    lists = [entry for entry in first if isinstance(entry, list) and len(entry) > 1]
    if 2 * sum(any(is_picture_name(str(cell)) for cell in row) for row in lists) > len(first):
        return _listed_row
    return None


def _listed_row(entry: Any, place: str, found: Reading) -> Any:
    """Name the cells of ["a.jpg", "A dog"], which is no set of paraphrases."""
    if not isinstance(entry, list):
        return entry
    if len(entry) == 2:
        in_order = entry[::-1] if is_picture_name(str(entry[1])) else entry
        return dict(zip(("image", "caption"), in_order, strict=True))
    return {str(number): cell for number, cell in enumerate(entry, 1)}


def _objects(value: object) -> list[dict[str, Any]]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _turns(entry: dict[str, Any]) -> list[dict[str, Any]]:
    turns = (turn for key in _CHAT_KEYS for turn in _objects(entry.get(key)))
    return [turn for turn in turns if "from" in turn or "role" in turn]


def _chat_row(entry: Any, place: str, found: Reading) -> Any:
    """Take the first answer of a chat, in LLaVA's, ShareGPT's or OpenAI's form, as the caption."""
    if not isinstance(entry, dict):
        return entry
    answers: list[object] = []
    pictures: list[object] = []
    for turn in _turns(entry):
        content = turn.get("value", turn.get("content"))
        parts = _objects(content)
        pictures += filter(None, map(_picture_of_part, parts))
        if str(turn.get("from", turn.get("role"))).lower() in _ANSWERERS:
            answers.append(" ".join(str(p.get("text") or "") for p in parts) if parts else content)
    stated = [value for key, value in entry.items() if name_rank("picture", key) is not None]
    stated = [value for value in stated if value]
    if any(isinstance(value, list) and len(value) > 1 for value in stated or [pictures]):
        raise BrokenEntryError(place, "the chat is about several pictures, so it is no caption")
    if len(answers) > 1:
        found.note("chat(s) have several answers, of which only the first is taken as a caption")
    own = {"image": pictures[0]} if pictures and not stated else {}
    return {"caption": answers[0] if answers else None} | entry | own


def _picture_of_part(part: dict[str, Any]) -> object:
    picture = part.get("image") or part.get("image_url") or part.get("url") or part.get("path")
    return picture.get("url") if isinstance(picture, dict) else picture


def _is_task(entry: dict[str, Any]) -> bool:
    annotations = _objects(entry.get("annotations"))
    return isinstance(entry.get("data"), dict) and any("result" in one for one in annotations)


def _finished(task: dict[str, Any]) -> list[dict[str, Any]]:
    return [one for one in _objects(task.get("annotations")) if not one.get("was_cancelled")]


def _answers(task: dict[str, Any], kind: str) -> dict[str, list[Any]]:
    """Return what was typed ("text") or chosen ("choices") in each field of a task."""
    answers: dict[str, list[Any]] = {}
    for result in (one for done in _finished(task) for one in _objects(done.get("result"))):
        value = result.get("value")
        if isinstance(value, dict) and isinstance(value.get(kind), list):
            answers.setdefault(str(result.get("from_name")), []).extend(value[kind])
    return answers


def _task_row(fields: set[str], entry: Any, place: str, found: Reading) -> Any:
    """Flatten a task of Label Studio's export. A model's predictions and drafts are not used."""
    if not isinstance(entry, dict) or not isinstance(data := entry.get("data"), dict):
        raise BrokenEntryError(place, "the task has no 'data'")
    if len(_finished(entry)) < len(_objects(entry.get("annotations"))):
        found.note("task(s) have an annotation that was skipped, and is not used")
    row: dict[str, Any] = {
        name: values[0] for name, values in _answers(entry, "choices").items() if values
    }
    texts = _answers(entry, "text")
    if len(fields) == 1:
        row |= {"caption": texts.pop(min(fields), []), "annotations": _finished(entry)}
    else:
        row |= {name: [] for name in sorted(fields)}
    named = [v for v in data.values() if isinstance(v, str) and (is_picture_name(v) or is_url(v))]
    own = {"image": named[0]} if len(named) == 1 else {}
    return row | texts | own | {"data": data}


def _short_task_row(entry: Any, place: str, found: Reading) -> Any:
    """Unwrap {"text": [...]}, as which Label Studio's JSON-MIN writes several captions."""
    if not isinstance(entry, dict):
        return entry
    return {
        key: value["text"] if isinstance(value, dict) and value.keys() == {"text"} else value
        for key, value in entry.items()
    }
