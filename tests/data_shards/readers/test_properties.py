"""Whatever is written is read back, however it was saved; and no damage gives a traceback."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.formats.results import read_results
from tests.data_shards.readers.writing import (
    TEXT_FORMATS,
    by_file,
    json_lines,
    read,
    save,
    save_tar,
    table,
)

WORDS = ["dog", "Café", "狗", "кот", "كلب", "🐕", "2.5", "it's", "#1", "<b>", "a\\n", "[x]", "{y}"]
MARKS = [" ", " ", ", ", ",", ";", "|", '"', '""', ' "', '" ', "\t", "\u2028", "\x0c"]
UNESCAPED = {"flickr8k", "flickr30k"}  # They cannot hold a line break.


def sentences(marks):
    pieces = st.tuples(st.sampled_from(marks), st.sampled_from(WORDS)).map("".join)
    rest = st.lists(pieces, max_size=4).map("".join)
    ends = st.sampled_from(["", ".", " .", '"'])
    return st.tuples(st.sampled_from(WORDS), rest, ends).map("".join)


NAMES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "my photo.v2 ", "é", "写真", "COCO_"]),
    st.integers(0, 99),
    st.sampled_from([".jpg", ".JPG", ".png", ".webp"]),
)
ANY_TEXT = st.one_of(sentences([*MARKS, "\n", "\n\n"]), sentences(MARKS).map('"{}"'.format))
ONE_LINE = sentences(MARKS)


def data_sets(text):
    return st.dictionaries(NAMES, st.lists(text, min_size=1, max_size=3), min_size=1, max_size=4)


@st.composite
def savings(draw):
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
    line_end, tail = draw(st.sampled_from(["\n", "\r\n", "\r"])), draw(st.integers(0, 2))
    return lambda text: (text.rstrip("\n") + "\n" * tail).replace("\n", line_end).encode(encoding)


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.parametrize("kind", TEXT_FORMATS)
@given(data=st.data(), saved=savings())
def test_caption_files_are_read_back(kind, data, saved):
    captions = data.draw(data_sets(ONE_LINE if kind in UNESCAPED else ANY_TEXT))
    if kind == "flickr8k":  # If every caption holds a tab, that is taken for a third column.
        captions["last.jpg"] = ["A dog"]
    with scratch() as folder:
        found = read(folder, saved(TEXT_FORMATS[kind](captions)))
    assert (by_file(found), found.left_out) == (captions, [])


@given(data_sets(ONE_LINE), savings())
def test_side_files_are_read_back(captions, saved):
    captions = {f"{number}-{name}": texts for number, (name, texts) in enumerate(captions.items())}
    with scratch() as folder:
        for name, texts in captions.items():
            save(save(folder / name, b"").with_suffix(".txt"), saved("\n".join(texts)))
        found = read_captions([folder])
    assert (by_file(found), found.left_out) == (captions, [])


@given(data_sets(ANY_TEXT), savings(), st.booleans())
def test_image_folders_are_read_back(captions, saved, as_csv):
    with scratch() as folder:
        for name in captions:
            save(folder / "test" / name, b"")
        name, kind = ("metadata.csv", "csv") if as_csv else ("metadata.jsonl", "json-lines")
        save(folder / "test" / name, saved(TEXT_FORMATS[kind](captions)))
        found = read_captions([folder])
    assert by_file(found) == {f"test/{name}": texts for name, texts in captions.items()}
    assert {image.split for image in found.images} == {"test"}


@given(data_sets(ANY_TEXT), st.randoms(use_true_random=False), st.booleans())
def test_tars_are_regrouped_in_any_order(captions, chance, with_urls):
    samples = [(name, text) for name, texts in captions.items() for text in texts]
    chance.shuffle(samples)
    tars = [{}, {}]
    for key, (name, text) in enumerate(samples):
        facts = {"url": f"https://example.org/{name}"} if with_urls else {}
        facts["caption"] = text
        tars[key % 2] |= {f"{key}.jpg": name, f"{key}.txt": text, f"{key}.json": facts}
    with scratch() as folder:
        for number, members in enumerate(tars):
            save_tar(folder / f"{number}.tar", members)
        regrouped = {}
        for image in read_captions([folder / "{0..1}.tar"]).images:
            place = image.location
            picture = place.path.read_bytes()[place.offset :][: place.size]
            regrouped[picture.decode()] = sorted(image.captions)
    assert regrouped == {name: sorted(texts) for name, texts in captions.items()}


@given(st.dictionaries(st.integers(0, 10**12) | NAMES, ANY_TEXT, min_size=1, max_size=4), savings())
def test_results_keep_their_ids(results, saved):
    rows = [{"image_id": key, "caption": text} for key, text in results.items()]
    with scratch() as folder:
        found = read(folder, saved(json.dumps(rows, ensure_ascii=False)))
        assert read_results(folder / "captions.txt") == {str(k): v for k, v in results.items()}
    assert {image.id: image.captions[0] for image in found.images} == results


def _sets(found):
    return {tuple(sorted(group.captions)) for group in found.images}


@given(st.lists(st.lists(ANY_TEXT, min_size=2, max_size=4), min_size=1, max_size=4), savings())
def test_lists_of_paraphrases_are_read_back(sets, saved):
    with scratch() as folder:
        found = read(folder, saved(json_lines(sets)))
    assert found.text_only
    assert _sets(found) == {tuple(sorted(group)) for group in sets}


@pytest.mark.parametrize("escaped", [False, True])
@given(data=st.data(), saved=savings())
def test_pairs_are_read_back_without_those_labelled_0(escaped, data, saved):
    plain = sentences([mark for mark in MARKS if mark != "\t"])
    text = ANY_TEXT if escaped else plain | plain.map('"{}'.format)
    rows = data.draw(st.lists(st.tuples(st.integers(0, 1), text, text), max_size=5))
    rows = [("label", "sentence1", "sentence2"), (1, 'He said "no".', "He refused."), *rows]
    content = table(rows) if escaped else "".join("{}\t{}\t{}\n".format(*row) for row in rows)
    with scratch() as folder:
        found = read(folder, saved(content))
    assert _sets(found) == {tuple(sorted(row[1:])) for row in rows if row[0] == 1}
    assert (found.not_paraphrases, found.left_out) == (sum(row[0] == 0 for row in rows), [])


SAMPLE = {"a.jpg": ['A "dog", café', "It runs"], "b.png": ["Two cats"]}
WHOLE_FILES = [
    *(write(SAMPLE).encode() for write in TEXT_FORMATS.values()),
    json_lines(SAMPLE.values()).encode(),
    b'[{"image_id": 1, "caption": "a dog"}, {"image_id": 2, "caption": "a cat"}]',
    b"label\tsentence1\tsentence2\n1\tA dog\tOne dog\n0\tA cat\tA car\n",
    b"A dog\tOne dog\t1\nA cat\tA car\t0\n",
    b"id,image,split\n1,a.jpg,test\n2,b.jpg,test\n",
]
INSERTS = [b"", b'"', b"\n", b",", b"\t", b"|", b"\0", b"\xff", b"[", b"}", b"null", b"\\ud800"]
DAMAGE = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(INSERTS)), min_size=1, max_size=3
)


def _damaged(content, damage):
    for share, length, insert in damage:
        place = int(share * len(content))
        content = content[:place] + insert + content[place + length :]
    return content


def _assert_sound(path):
    """What is read can be stored, or else the message names the file."""
    try:
        found = read_captions([path])
    except UserError as error:
        assert path.name in str(error)
        return
    for image in found.images:
        assert all(text.strip() == text != "" for text in image.captions)
        json.dumps([image.id, image.file, image.captions], ensure_ascii=False).encode()
    assert all(fault.place and fault.reason for fault in found.left_out)


@pytest.mark.parametrize("whole", WHOLE_FILES, ids=range(len(WHOLE_FILES)))
@given(DAMAGE)
def test_a_damaged_file_is_read_or_refused_by_name(whole, damage):
    with scratch() as folder:
        _assert_sound(save(folder / "damaged.txt", _damaged(whole, damage)))


@given(DAMAGE)
def test_a_damaged_tar_is_read_or_refused_by_name(damage):
    with scratch() as folder:
        members = {"0.jpg": b"x", "0.txt": "A dog", "0.json": {"url": "u"}}
        path = save_tar(folder / "damaged.tar", members)
        content = path.read_bytes()
        _assert_sound(save(path, _damaged(content[:3072], damage) + content[3072:]))


KEYS = st.sampled_from(
    [
        *("images", "annotations", "id", "image_id", "file_name", "caption", "filename", "split"),
        *("filepath", "cocoid", "sentences", "raw", "tokens", "sentence1", "sentence2", "label"),
    ]
)
JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 1, 2.5, float("nan"), "", "a.jpg", "a dog", "train"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=150)
@given(
    st.sampled_from(["document", "lines", "coco"]),
    st.lists(st.dictionaries(KEYS, JSON_VALUES, max_size=5), min_size=1, max_size=2),
)
def test_json_of_any_shape_is_read_or_refused_by_name(kind, entries):
    whole = entries[0] if kind == "document" else {"images": entries, "annotations": entries}
    with scratch() as folder:
        _assert_sound(save(folder / "odd.json", json_lines(entries) if kind == "lines" else whole))
