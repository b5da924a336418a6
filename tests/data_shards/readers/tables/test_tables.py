import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.format.records import CaptionedImage
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.limits import CAPTION_CHARACTERS, JSON_DEPTH, ROW_CHARACTERS
from paracap.data_shards.readers.options import ReadOptions
from tests.data_shards.readers.writing import (
    TEXT_FORMATS,
    by_file,
    faults,
    json_lines,
    read,
    save,
    splits_of,
    table,
)

CLEAN = 'image,caption\na.jpg,"A dog, ""Rex"", at a café"\na.jpg,It runs\nb c.v2.JPG,Two cats\n'
EXPECTED = {"a.jpg": ['A dog, "Rex", at a café', "It runs"], "b c.v2.JPG": ["Two cats"]}
BARRED = TEXT_FORMATS["flickr30k"](EXPECTED)
UNQUOTED = CLEAN.replace('"A dog, ""Rex"", at a café"', 'A dog, "Rex", at a café')


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        UNQUOTED,
        CLEAN.encode("cp1252"),
        CLEAN.encode("utf-16-le"),
        CLEAN.removeprefix("image,caption\n"),
        UNQUOTED.removeprefix("image,caption\n"),
        "My photos,\n\n" + CLEAN,
        "image\n" + CLEAN,
        "sep=,\n" + CLEAN,
        "First picture,a.jpg\n" + CLEAN,
        "Image; text\n\n" + CLEAN,
        table([[line] for line in CLEAN.splitlines()], delimiter=";"),
        table([[line] for line in CLEAN.splitlines()]),
        table([(line + ",,").split(",")[:3] for line in BARRED.splitlines()]),
        CLEAN.replace("\n", ",,\n,,,\n"),
        CLEAN.replace("image,caption", " File Name , TEXT "),
        CLEAN.replace("image,caption", "filepath,comment"),
        CLEAN.replace("image,caption", "Bild,Beschreibung"),
        CLEAN.replace("G,", "G, ").replace("jpg,", "jpg, "),
        CLEAN.replace("b c", "\ufeffimage,caption\nb c"),
        CLEAN.replace("caption", "caption_1,caption_2").replace("\na.jpg,It", ",It"),
        'image,caption\na.jpg,"[\'A dog, ""Rex"", at a café\', \'It runs\']"\nb c.v2.JPG,Two cats',
        'caption,image\nA dog, "Rex", at a café,a.jpg\nIt runs,a.jpg\nTwo cats,b c.v2.JPG\n',
    ],
    ids=range(23),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    found = read(tmp_path, content)
    assert (by_file(found), found.left_out) == (EXPECTED, [])


def test_the_row_of_flickr30k_that_lacks_its_second_bar(tmp_path):
    rows = "1.jpg| 3| A dog, wet , runs .\n2199200615.jpg| 4   A dog runs across the grass .\n"
    assert by_file(read(tmp_path, "image_name| comment_number| comment\n" + rows)) == {
        "1.jpg": ["A dog, wet , runs ."],
        "2199200615.jpg": ["A dog runs across the grass ."],
    }


def test_a_quote_that_never_closes_swallows_no_rows(tmp_path):
    found = read(tmp_path, 'image,caption\na.jpg,"Stop\nb.jpg,A cat\nc.jpg,A nail of 5"\n')
    assert by_file(found) == {"a.jpg": ['"Stop'], "b.jpg": ["A cat"], "c.jpg": ['A nail of 5"']}


def test_ids_and_splits_come_from_their_columns(tmp_path):
    rows = "image_id,file_name,caption,split\n7.0,a.jpg,A dog,Val2017\n007,b.jpg,A cat,restval\n"
    assert read(tmp_path, rows).images == [
        CaptionedImage(7, "a.jpg", ["A dog"], "val"),
        CaptionedImage("007", "b.jpg", ["A cat"], "train"),
    ]


def test_broken_rows_are_listed_with_their_line_and_the_others_are_kept(tmp_path):
    long, longer = "x" * (CAPTION_CHARACTERS + 1), "x" * ROW_CHARACTERS
    rows = ['a.jpg,train,"Two\nlines"', "stray", "a.jpg,train,", "a.jpg,trian,A dog"]
    rows += [f"a.jpg,train,{text}" for text in (long, longer, long[1:])]
    found = read(tmp_path, "\n".join(["image,split,caption", *rows]))
    assert by_file(found) == {"a.jpg": ["Two\nlines", long[1:]]}
    assert [fault[:45] for fault in faults(found)] == [
        "line 4: the row has 1 cell(s), and the table ",
        "line 5: the caption of a.jpg is empty",
        'line 6: unknown split "trian". Did you mean \'',
        "line 7: the caption of a.jpg has 10,001 chara",
        "line 8: the row is longer than 1,000,000 char",
    ]


def test_what_a_spreadsheet_has_destroyed_is_left_out(tmp_path):
    found = read(tmp_path, "image_id,caption\n1.00009E+11,A dog\n7,#NAME?\n7,A cat\n")
    assert by_file(found) == {"7": ["A cat"]}
    assert [fault[:39] for fault in faults(found)] == [
        "line 2: a spreadsheet has rounded the i",
        "line 3: the caption of 7 is #NAME?, whi",
    ]


def test_a_name_in_braces_is_not_the_start_of_json(tmp_path):
    assert by_file(read(tmp_path, "{1a-2b}.jpg,A dog")) == {"{1a-2b}.jpg": ["A dog"]}


def test_a_first_row_of_many_lines_is_no_title(tmp_path):
    found = read(tmp_path, 'a.jpg,"A\nb\nc\nd\ne"\nb.jpg,A cat\nc.jpg,A cow\n')
    assert by_file(found) == {"a.jpg": ["A\nb\nc\nd\ne"], "b.jpg": ["A cat"], "c.jpg": ["A cow"]}


def test_a_broken_json_line_costs_only_itself(tmp_path):
    def nested(depth):
        return '{"image": "c.jpg", "text": "[[[ deep", "x": ' + "[" * depth + "]" * depth + "}\n"

    whole = TEXT_FORMATS["json-lines"](EXPECTED)
    found = read(tmp_path, whole + nested(JSON_DEPTH - 1) + nested(JSON_DEPTH) + '{"text": "a"}\n{')
    assert by_file(found) == EXPECTED | {"c.jpg": ["[[[ deep"]}
    assert [fault[:41] for fault in faults(found)] == [
        "line 4: not valid JSON (nested too deeply",
        "line 5: the row names no picture",
        "line 6: not valid JSON (Expecting propert",
    ]


def test_one_broken_character_in_utf8_costs_only_its_row(tmp_path):
    found = read(tmp_path, "image,caption\na.jpg,草の上を走る茶色の犬\nb.jpg,猫\n".encode()[:-2])
    assert by_file(found) == {"a.jpg": ["草の上を走る茶色の犬"], "b.jpg": []}
    assert faults(found)[0].startswith("line 3: the caption of b.jpg holds a broken character")


@pytest.mark.parametrize("caption", ["un garçon à vélo", "pies na łące", "собака", "草の上の犬"])
@pytest.mark.parametrize("broken", ["é".encode()[:1], "café".encode("cp1252")])
def test_a_broken_character_in_mid_file_garbles_no_other_row(tmp_path, caption, broken):
    rows = [f"{number}.jpg,{caption}".encode() for number in range(50)]
    rows[20] = b"20.jpg,a " + broken + b" b"
    found = read(tmp_path, b"\n".join([b"image,caption", *rows]))
    assert by_file(found) == {f"{n}.jpg": [] if n == 20 else [caption] for n in range(50)}


def test_rows_with_raw_text_and_tokens_keep_their_picture(tmp_path):
    rows = [{"image": "a.jpg", "raw": "A dog.", "tokens": ["a", "dog"]}]
    assert by_file(read(tmp_path, rows)) == {"a.jpg": ["A dog."]}


@pytest.mark.parametrize(
    "content",
    [
        "image\na.jpg\nb.jpg\n",
        "id,file_name\n1,a.jpg\n2,b.jpg\n",
        "image,caption\na.jpg,\nb.jpg,\n",
        json_lines([{"file_name": "a.jpg"}, {"file_name": "b.jpg"}]),
    ],
)
def test_pictures_without_captions_are_there_to_be_captioned(tmp_path, content):
    found = read(tmp_path, content)
    assert (splits_of(found), found.left_out) == (
        dict.fromkeys(["a.jpg", "b.jpg"], "uncaptioned"),
        [],
    )
    found = read_captions(
        [save(tmp_path / "test.csv", content), save(tmp_path / "train.csv", "c.jpg,A cat")]
    )
    assert splits_of(found) == {"a.jpg": "test", "b.jpg": "test", "c.jpg": "train"}


def test_empty_captions_are_a_fault_only_in_a_split_that_has_others(tmp_path):
    found = read(tmp_path, "image,split,caption\na.jpg,val,A dog\nb.jpg,val,\nc.jpg,test,\n")
    assert faults(found) == ["line 3: the caption of b.jpg is empty"]
    assert splits_of(found)["c.jpg"] == "test"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("image,class_id\na.jpg,3\nb.jpg,7\n", 'no column of captions.*"3"'),
        ("image,link\na.jpg,https://example.org/a\n", "no column of captions"),
        ("a.jpg,A dog,seen\nb.jpg,A cat,seen\n", "more columns than image and caption"),
        ("image,caption\n", "names no pictures"),
        (b"PK\x03\x04", "cut off or damaged"),
        ("```json\n[{}]\n```\n", "text above its JSON"),
        (
            '// Mine\n[\n {\n "text": "A dog",\n "image":\n  "a.jpg",\n"b": 1}]',
            "text above its JSON",
        ),
        ("image,subset\na.jpg,train\nb.jpg,val\n", "no column of captions"),
        ('<?xml version="1.0"?>\n<a>\n<b>A dog</b>\n</image>\n</a>\n', "XML or a web page"),
        ("42, A dog runs here\n43, A cat sits here\n", "unclear which column"),
        ("Заметки \x1b[2J\n", r'starts with "Заметки \\u001b'),
        ("english\tgerman\nA dog\tEin Hund\nA cat\tEine Katze\n", "unclear which column"),
        ("dog\ncat\n", "not a caption file"),
        ("s1,s2,same\nA b,C d,0\nE f,G h,1\nI j,K l,0\n", "'same' holds only 0 and 1"),
        ("s1,s2,label\nA b,C d,0\n", "All its pairs are labelled 0"),
    ],
    ids=range(15),
)
def test_an_unclear_table_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"captions\.txt.*{message}"):
        read(tmp_path, content)


def test_a_named_format_overrules_the_content(tmp_path):
    path = save(tmp_path / "metadata.csv", "file_name,text\n/photos/a.jpg,A dog\n")
    assert by_file(read_captions([path], ReadOptions("rows"))) == {"/photos/a.jpg": ["A dog"]}
    with pytest.raises(UserError, match="reads a folder, not a file"):
        read_captions([path], ReadOptions("side-files"))
    with pytest.raises(UserError, match="has no pairs of sentences"):
        read_captions([path], ReadOptions("paraphrases"))


PAIRS = [(1, '"Go," he said, "now"', '"Leave'), (0, "It is so", 'Not so"'), (1, "A dog", "One dog")]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("\ufeffQuality\t#1 ID\t#2 ID\t#1 String\t#2 String\n", "{0}\t702876\t702977\t{1}\t{2}\n"),
        ("id\tqid1\tqid2\tquestion1\tquestion2\tis_duplicate\n", "5\t1\t2\t{1}\t{2}\t{0}\n"),
        ("Label\tSentence 1\tSentence 2\n", "{0}.00E+00\t{1}\t{2}\n"),
        ("", "{1}\t{2}\t{0}\n"),
        ("My pairs\t\t\n\n", "{0}\t{1}\t{2}\n"),
    ],
)
def test_pairs_with_quotes_that_are_not_escaped(tmp_path, header, row):
    found = read(tmp_path, header + "".join(row.format(*pair) for pair in PAIRS))
    assert [group.captions for group in found.images] == [list(PAIRS[0][1:]), list(PAIRS[2][1:])]
    assert (found.text_only, found.not_paraphrases, found.left_out) == (True, 1, [])


def test_a_first_pair_without_its_label_is_no_title(tmp_path):
    found = read(tmp_path, "A cat;One cat\nA dog;One dog;1\nA cow;A car;0\n")
    assert [group.captions for group in found.images] == [["A dog", "One dog"]]
    assert faults(found) == ["line 1: the row has 2 cell(s), and the table 3 columns"]


def test_sets_that_come_twice_are_one_and_a_lone_sentence_is_none(tmp_path):
    found = read(tmp_path, json_lines([["a b", "c d"], ["c d", "a b"], ["alone"], ["e", 5, "f"]]))
    assert [group.captions for group in found.images] == [["a b", "c d"], ["e", "f"]]
    assert faults(found) == [
        "line 3: a set of paraphrases needs two sentences",
        "line 4: a sentence is 5, which is not text",
    ]
