"""Text in the code pages of Windows, as Excel and Notepad save it."""

import pytest

from paracap.data_shards.common.errors import UserError
from paracap.data_shards.readers import read_captions
from paracap.data_shards.readers.text import read_text
from tests.data_shards.readers.writing import by_file, read, save, save_tar, table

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
        (["Une crème glacée.", "Un bœuf près de la forêt."], "1252"),
        (["Un niño en la montaña.", "El autobús está lleno."], "1252"),
        (["A mãe põe três pães na mesa."], "1252"),
        (["Zwei Mädchen auf der Straße."], "1252"),
        (["Ένας σκύλος τρέχει στο γρασίδι."], "1253"),
        (["草の上を走る茶色の犬。"], "932"),
    ],
)
def test_a_table_is_read_in_its_own_code_page(tmp_path, caplog, captions, page):
    content, expected = saved_by_excel(captions, f"cp{page}")
    assert by_file(read(tmp_path, content)) == expected
    assert f"read as Windows-{page}" in caplog.text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("rows", [10, 8000])
@pytest.mark.parametrize("line", WESTERN[:5])
def test_one_accent_or_curly_quote_at_the_end_of_english_captions(tmp_path, line, rows, encoding):
    english = ["A brown dog runs along the beach."] * rows
    content, expected = saved_by_excel([*english, line], encoding)
    assert by_file(read(tmp_path, content)) == expected


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("text", ["A dog runs.", "BMW cars", *POLISH[:1], "1.jpg,草の上を走る犬"])
def test_unicode_is_read_without_a_warning(tmp_path, caplog, text, encoding):
    assert read_text(save(tmp_path / "a.txt", f"{text}\r\n".encode(encoding))) == f"{text}\n"
    assert not caplog.records


def test_the_warning_shows_some_text_in_the_guessed_code_page(tmp_path, caplog):
    read(tmp_path, saved_by_excel(POLISH, "cp1250")[0])
    assert "read as Windows-1250, as in ';Pies biegnie przez łąkę.'" in caplog.text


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


def test_the_texts_of_a_tar_show_their_code_page_together(tmp_path):
    members = {}
    for number, text in enumerate(TURKISH):
        members |= {f"{number}.jpg": str(number), f"{number}.txt": text.encode("cp1254")}
    found = read_captions([save_tar(tmp_path / "0.tar", members)])
    assert [image.captions for image in found.images] == [[text] for text in TURKISH]


def test_bytes_in_no_encoding_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"a\.csv is damaged, or .* Save it as UTF-8"):
        read_text(save(tmp_path / "a.csv", bytes(range(256))))
