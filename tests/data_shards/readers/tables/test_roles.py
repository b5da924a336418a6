"""Which column holds what: by flags, by names and by content."""

import re
import shlex

import pytest

from paracap.data_shards.common.errors import UserError
from tests.data_shards.readers.writing import by_file, json_lines, read, save, splits_of

DOG, CAT, NOTE = "A dog runs here.", "A cat sleeps there.", "Take it again soon."
EXPECTED = {"a.jpg": [DOG], "b.jpg": [CAT]}


def filled(header, row):
    facts = [("a", DOG, 1, "train"), ("b", CAT, 2, "test")]
    rows = (row.format(stem=s, text=t, n=n, split=split, note=NOTE) for s, t, n, split in facts)
    return "\n".join([header, *rows]).lstrip() + "\n"


@pytest.mark.parametrize(
    ("header", "row", "doubt"),
    [
        ("image,alt,page", "{stem}.jpg,{text},/shop/{stem}", None),
        ("ID,Title,File Name,Caption,Alt Text", "{n},{stem},{stem}.jpg,,{text}", None),
        ("id,captioning,caption", "{n},/data/local-files/?d={stem}.jpg,{text}", None),
        ("Nr;Datei;Caption", "{n};{stem}.jpg;{text}", None),
        ("image_name,image_path,text", "{stem},{stem}.jpg,{text}", None),
        ("image,comment,Bildtext", "{stem}.jpg,{text},{note}", "--caption-column Bildtext"),
        ("image,caption,from", "{stem}.jpg,{text},val2014", "--split-column from"),
    ],
)
def test_columns_are_told_by_name_and_content(tmp_path, caplog, header, row, doubt):
    found = read(tmp_path, filled(header, row))
    assert (by_file(found), found.left_out) == (EXPECTED, [])
    assert doubt in caplog.text if doubt else not caplog.text


@pytest.mark.parametrize("name", ["subset", "Set Name", "Teil"])
def test_a_column_of_splits_is_found_under_any_name(tmp_path, name):
    found = read(tmp_path, filled(f"image,caption,{name}", "{stem}.jpg,{text},{split}"))
    assert splits_of(found) == {"a.jpg": "train", "b.jpg": "test"}
    found = read(tmp_path, filled(f"image,caption,{name}", "{stem}.jpg,{text},pets"))
    assert (splits_of(found), found.left_out) == ({"a.jpg": None, "b.jpg": None}, [])


@pytest.mark.parametrize(
    ("header", "row"), [("", "{text}\t{url}"), ("URL,TEXT,W", "{url},{text},5")]
)
def test_a_url_needs_no_extension(tmp_path, header, row):
    found = read(tmp_path, filled(header, row.replace("{url}", "https://example.org/get?id={n}")))
    assert by_file(found) == {
        f"https://example.org/get?id={n}": [t] for n, t in ((1, DOG), (2, CAT))
    }


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (filled("Bilddatei;Notiz;Bild Text", "{stem}.jpg;{note};{text}"), ["Notiz", "Bild Text"]),
        (filled("Bestand;;\n\nNotiz;Foto;Satz", "{note};{stem}.jpg;{text}"), ["Notiz", "Satz"]),
        (filled("Title,File,Notiz,Satz", "{stem},{stem}.jpg,{note},{text}"), ["Title", "Satz"]),
        (filled("", "{n}\t{stem}.jpg\t{note}\t{text}"), ["1", "4"]),
        (
            {
                "Fotos": [
                    {"Datei": {"Name": n}, "Texte": [{"de": NOTE, "en": t}]}
                    for n, (t,) in EXPECTED.items()
                ]
            },
            ["Fotos[].Datei.Name", "Fotos[].Texte[].en"],
        ),
        ({name: {"de": NOTE, "en": text} for name, (text,) in EXPECTED.items()}, ["de", "en"]),
        (
            {"images": [{"id": n, "file_name": n, "en": t} for n, (t,) in EXPECTED.items()]},
            ["images[].en"],
        ),
    ],
    ids=range(7),
)
def test_a_refusal_lists_the_columns_and_its_flags_work(paracap, tmp_path, content, names):
    path = save(tmp_path / "stock", content)
    refused = paracap("inspect", path)
    assert refused.status == 1
    assert all(f"\n  {name}, such as" in refused.err for name in names)
    *_, flags = map(shlex.split, re.findall("^  (--image-column.*)", refused.err, re.MULTILINE))
    assert paracap("inspect", path, *flags, "--json").json["captions"] == 2
    assert (
        by_file(read(tmp_path, content, image_column=flags[1], caption_column=(flags[3],)))
        == EXPECTED
    )


def test_flags_overrule_names_and_are_checked(tmp_path):
    content = filled(
        "image,caption,Neu,Satz,split,Teil,Nr", "x.jpg,{note},{stem}.jpg,{text},val,{split},{n}"
    )
    flags = {"image_column": "neu", "split_column": "6", "id_column": "Nr"}
    found = read(tmp_path, content, caption_column=("Satz", "caption"), **flags)
    assert [(i.id, i.file, i.split, i.captions) for i in found.images] == [
        (1, "a.jpg", "train", [DOG, NOTE]),
        (2, "b.jpg", "test", [CAT, NOTE]),
    ]
    with pytest.raises(UserError, match=r"(?s)no column fits --caption-column Sats.*Satz, such as"):
        read(tmp_path, content, caption_column=("Sats",))


PAIRS = [("A dog runs", "One dog runs"), ("A cat sits", "No cat sits"), ("A cow eats", "It grazes")]


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    ("name", "values", "rule"),
    [
        ("gold_label", ["entailment", "contradiction", "entailment"], "gold_label=entailment"),
        ("score", [5.0, 0.4, 4.2], "score>=4"),
        ("label", [4.8, 1.0, 5.0], "label>=4"),
        ("Urteil", ["gleich", "anders", "gleich"], "Urteil=gleich"),
    ],
)
def test_pairs_with_classes_or_scores_need_a_rule(tmp_path, as_json, name, values, rule):
    header = ("pairID", "genre", "sentence1", "sentence2", name)
    rows = [(n % 2, ("news", "web")[n % 2], *PAIRS[n], values[n]) for n in range(3)]
    content = "".join("\t".join(map(str, row)) + "\n" for row in [header, *rows])
    if as_json:
        content = json_lines(dict(zip(header, row, strict=True)) for row in rows)
    with pytest.raises(UserError, match=f"column '{name}' holds.*--keep-pairs '?{rule}"):
        read(tmp_path, content)
    found = read(tmp_path, content, keep_pairs=rule)
    assert [tuple(group.captions) for group in found.images] == PAIRS[::2]
    assert len(read(tmp_path, content, keep_pairs="all").images) == 3


def test_pairs_and_sentences_may_be_in_any_columns(tmp_path):
    rows = {"rows": [{"premise": one, "hypothesis": other} for one, other in PAIRS]}
    found = read(tmp_path, rows, format="paraphrases", caption_column=("premise", "hypothesis"))
    assert [tuple(group.captions) for group in found.images] == PAIRS
    found = read(tmp_path, rows, format="sentences", caption_column=("premise",))
    assert [group.captions for group in found.images] == [[one] for one, _ in PAIRS]


def test_a_bare_id_beside_a_photos_number_is_doubted(tmp_path, caplog):
    read(tmp_path, filled("id,photo_no,caption", "{n},7{n},{text}"))
    assert "give --image-column photo_no" in caplog.text


def test_train_takes_the_flags(paracap, tmp_path):
    path = save(tmp_path / "stock.csv", filled("Foto;Notiz;Satz", "{stem}.jpg;{note};{text}"))
    assert "--caption-column Satz" in paracap("train", "--data", path, "--dry-run").err
    read_well = paracap("train", "--data", path, "--dry-run", "--caption-column", "Satz")
    assert "Give --images the folder with the pictures" in read_well.err
