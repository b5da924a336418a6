"""JSON as tools and published data sets write it."""

import pytest

from paracap.data_shards.common.errors import UserError
from tests.data_shards.readers.writing import by_file, faults, json_lines, read, splits_of

EXPECTED = {"a.jpg": ["A dog runs.", "It is brown."], "b.jpg": ["A cat sleeps."]}
ROWS = [(name, text) for name, texts in EXPECTED.items() for text in texts]
NAMES, TEXTS = map(list, zip(*ROWS, strict=True))


def annotation(cancelled=False, **fields):
    result = [{"from_name": name, "value": {"text": texts}} for name, texts in fields.items()]
    return {"result": result, "was_cancelled": cancelled}


def task(name, *annotations):
    data = {"captioning": f"/data/local-files/?d={name}", "caption": "Guess"}
    predictions = [annotation(words=["A guess"])]
    return {"id": 1, "data": data, "annotations": annotations, "predictions": predictions}


def parts(name, text):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": name}}]},
        {"role": "assistant", "content": [{"type": "text", "text": text}]},
    ]


SHAPES = {
    "by name": EXPECTED,
    "by name, with objects": {n: {"width": 5, "captions": ts} for n, ts in EXPECTED.items()},
    "by name, with lists of objects": {
        n: [{"caption": t} for t in ts] for n, ts in EXPECTED.items()
    },
    "by number": {str(i): {"file": n, "text": t} for i, (n, t) in enumerate(ROWS)},
    "by name, below a key": {"version": 2, "captions": EXPECTED},
    "by column": {"image": NAMES, "caption": TEXTS},
    "pandas": {"image": dict(enumerate(NAMES)), "caption": dict(enumerate(TEXTS))},
    "pandas, split": {"columns": ["image", "caption"], "data": ROWS},
    "sentences": [{"image": n, "sentences": ts} for n, ts in EXPECTED.items()],
    "lists": ROWS,
    "wrapped": {"description": "My own photos", "data": [{"img": n, "text": t} for n, t in ROWS]},
    "images with captions": {"images": [{"file": n, "captions": ts} for n, ts in EXPECTED.items()]},
    "annotations alone": {"annotations": [{"image": n, "caption": t} for n, t in ROWS]},
    "albums": [{"title": "Our pets", "photos": [{"file": n, "text": t} for n, t in ROWS]}],
    "regions": [{"path": n, "regions": [{"phrase": t} for t in ts]} for n, ts in EXPECTED.items()],
    "llava": [
        {
            "id": 1,
            "image": n,
            "conversations": [{"from": "human", "value": "<image>"}, {"from": "gpt", "value": t}],
        }
        for n, t in ROWS
    ],
    "sharegpt": json_lines(
        {"images": [n], "messages": [{"role": "assistant", "content": t}]} for n, t in ROWS
    ),
    "openai": json_lines({"messages": parts(n, t)} for n, t in ROWS),
    "label studio": [
        task(n, annotation(True, words=["Wrong"]), annotation(words=ts))
        for n, ts in EXPECTED.items()
    ],
    "label studio, short": [
        {"id": 1, "annotation_id": 1, "captioning": n, "caption": {"text": ts} if ts[1:] else ts[0]}
        for n, ts in EXPECTED.items()
    ],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_pairs(tmp_path, shape):
    found = read(tmp_path, SHAPES[shape])
    assert (by_file(found), found.left_out) == (EXPECTED, [])


def test_splits_may_be_keys_and_a_report_may_have_two_views(tmp_path):
    study = {"id": "s1", "report": "All is clear.", "image_path": ["s1/0.png", "s1/1.png"]}
    found = read(tmp_path, {"train": [study], "val": [], "test": {"b.jpg": "A cat"}})
    assert splits_of(found) == {"s1/0.png": "train", "s1/1.png": "train", "b.jpg": "test"}
    assert by_file(found)["s1/1.png"] == ["All is clear."]


def test_a_chat_about_two_pictures_is_left_out_and_later_answers_are_counted(tmp_path, caplog):
    turns = [{"role": "assistant", "content": text} for text in ("A dog", "Yes")]
    chats = [{"images": names, "messages": turns} for names in (["a.jpg"], ["a.jpg", "b.jpg"], [])]
    found = read(tmp_path, chats)
    assert by_file(found) == {"a.jpg": ["A dog"]}
    assert [fault[:29] for fault in faults(found)] == [
        "entry 1: the chat is about se",
        "entry 2: the picture's name i",
    ]
    assert "2 chat(s) have several answers" in caplog.text


def test_two_text_fields_in_label_studio_are_not_merged(tmp_path):
    tasks = [task(n, annotation(Satz=ts, Notiz=["Take it again."])) for n, ts in EXPECTED.items()]
    for one in tasks:
        del one["data"]["caption"]
    with pytest.raises(UserError, match="--caption-column Satz"):
        read(tmp_path, tasks)
    assert by_file(read(tmp_path, tasks, caption_column=("Satz",))) == EXPECTED


def test_two_lists_are_joined_only_by_an_id(tmp_path):
    document = {
        "photos": [
            {"id": 9, "file": "b.jpg", "set": "test"},
            {"id": 8, "file": "a.jpg", "set": "val"},
        ],
        "notes": [{"of": 8 + (n == "b.jpg"), "text": t} for n, t in ROWS],
    }
    with pytest.raises(UserError, match=r"separate lists.*--id-column"):
        read(tmp_path, document, caption_column=("notes[].text",))
    found = read(tmp_path, document, caption_column=("notes[].text",), id_column="of")
    assert (by_file(found), splits_of(found)) == (EXPECTED, {"a.jpg": "val", "b.jpg": "test"})


def test_of_two_lists_with_pictures_a_flag_chooses_one(tmp_path):
    rows = [{"image": name, "caption": text} for name, text in ROWS]
    document = {"old": [{"image": "a.jpg", "caption": "Wrong"}], "new": rows}
    with pytest.raises(UserError, match=r"both new\[\].image and old\[\].image hold pictures"):
        read(tmp_path, document)
    assert by_file(read(tmp_path, document, image_column="new.image")) == EXPECTED


def test_coco_takes_flags_and_drops_what_vizwiz_has_withdrawn(tmp_path, caplog):
    notes = [{"image_id": 1, "caption": "A dog", "de": "Ein Hund", "is_rejected": False}]
    notes += [{"image_id": key, "caption": "Too dark", "is_precanned": True} for key in (1, 2)]
    document = {
        "images": [{"id": key, "path": f"{key}.png"} for key in (1, 2)],
        "annotations": notes,
    }
    found = read(tmp_path, document, image_column="path", caption_column=("de",))
    assert (by_file(found), found.left_out) == ({"1.png": ["Ein Hund"]}, [])
    assert "2 caption(s) are marked" in caplog.text
    assert "1 picture(s) have no other captions" in caplog.text


def test_captions_in_two_languages_need_a_flag(tmp_path):
    rows = [{"image": n, "de": {"caption": "Ein Hund"}, "en": {"caption": t}} for n, t in ROWS]
    with pytest.raises(UserError, match=r"both de\.caption and en\.caption hold captions"):
        read(tmp_path, rows)
    assert by_file(read(tmp_path, rows, caption_column=("en.caption",))) == EXPECTED


def test_sets_of_paraphrases_stay_so_beside_other_facts(tmp_path):
    facts = {"url": "https://example.org/a", "page": {"title": "All about dogs"}}
    sets = [{"id": n, "kind": n % 2, "sentences": ["A dog", f"Dog {n}"], **facts} for n in range(3)]
    found = read(tmp_path, json_lines(sets))
    assert found.text_only
    assert [group.captions for group in found.images] == [one["sentences"] for one in sets]
