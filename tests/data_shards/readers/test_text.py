"""Text in the code pages of Windows, as Excel and Notepad save it."""

import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.text import decode_text
from tests.data_shards.readers.writing import by_file, read, save, table

POLISH = ["Pies biegnie przez łąkę.", "Kot śpi na łóżku.", "Dziecko bawi się na trawie."]
TURKISH = ["Bir köpek ağaç altında.", "İki adam sahilde koşuyor.", "Kedi yatağa çıktı.", "Bir dağ."]
RUSSIAN = [
    "Собака бежит по зелёной траве рядом с домом.",
    "Маленькая девочка держит красный мяч и смеётся.",
    "Два человека идут по улице под одним зонтом.",
    "Старый рыбак сидит на берегу широкой реки.",
    "Белая кошка спит на тёплом подоконнике.",
    "Дети играют в снежки во дворе школы.",
]
WESTERN = [
    "A dog sits outside a café.",
    "The girl’s “kite” – it’s 25° outside…",
    "A price of £5, or €6.",
    "A tank of 3 m³, 2½ m² and ¼ full.",
    "Crème brûlée with jalapeño in São Paulo¹.",
    "Un chat à la maison.",
    "Un bœuf près de la forêt.",
    "¿Dónde está el niño?",
    "El 1º piso de la 2ª casa.",
    "A mãe põe três pães na mesa.",
    "La città è più bella così.",
    "Zwei Mädchen auf der Straße.",
    "Et æble på en rød båd.",
    "Þrjú börn að leika sér.",
    "Maður með nýjan hatt.",
    "Ógild litadýpt.",
]


def saved_by_excel(captions, encoding):
    rows = [(f"{number}.jpg", text) for number, text in enumerate(captions)]
    content = table([("image", "caption"), *rows], delimiter=";").replace("\n", "\r\n")
    return content.encode(encoding), {name: [text] for name, text in rows}


@pytest.mark.parametrize("english_rows", [0, 2000])
@pytest.mark.parametrize(
    ("captions", "page"),
    [
        (POLISH, "1250"),
        (POLISH[:1], "1250"),
        (["Pes běží přes louku.", "Kůň se pase u řeky.", "Malá holčička drží míč."], "1250"),
        (TURKISH, "1254"),
        (["Büyük bir ağaç."], "1254"),
        (RUSSIAN, "1251"),
        (WESTERN, "1252"),
    ],
)
def test_a_table_is_read_in_its_own_code_page(tmp_path, caplog, captions, page, english_rows):
    english = ["A brown dog runs along the beach."] * english_rows
    content, expected = saved_by_excel([*english[:700], *captions, *english[700:]], f"cp{page}")
    assert by_file(read(tmp_path, content)) == expected
    assert f"read as Windows-{page}" in caplog.text


@pytest.mark.parametrize("line", WESTERN)
def test_one_western_line_is_never_taken_for_another_code_page(line):
    assert decode_text(line.encode("cp1252"), "a.txt") == line


@pytest.mark.parametrize(
    ("captions", "encoding"), [(POLISH, "cp1250"), (TURKISH, "cp1254"), (RUSSIAN, "cp1251")]
)
def test_side_files_show_their_code_page_together(tmp_path, caplog, captions, encoding):
    """The last line of each language is too little to tell it by."""
    expected = {f"{number}.jpg": [text] for number, text in enumerate(captions)}
    for name, (text,) in expected.items():
        save(save(tmp_path / name, b"").with_suffix(".txt"), text.encode(encoding))
    save(save(tmp_path / "x.jpg", b"").with_suffix(".txt"), "Żółw in UTF-8")
    assert by_file(read_captions([tmp_path])) == expected | {"x.jpg": ["Żółw in UTF-8"]}
    assert len(caplog.records) == 1
    assert f"So are {len(captions) - 1} more" in caplog.text


def test_a_western_side_file_among_polish_ones_stays_western(tmp_path):
    lines = [*(text.encode("cp1250") for text in POLISH), "Un chat à Noël.".encode("cp1252")]
    for number, line in enumerate(lines):
        save(save(tmp_path / f"{number}.jpg", b"").with_suffix(".txt"), line)
    found = by_file(read_captions([tmp_path]))
    assert (found["0.jpg"], found["3.jpg"]) == (POLISH[:1], ["Un chat à Noël."])


def test_files_of_two_encodings_that_were_joined_are_refused():
    with pytest.raises(UserError, match=r"a\.csv, line 2: not utf-8"):
        decode_text("Un café\n".encode() + "Un thé\n".encode("cp1252"), "a.csv")
