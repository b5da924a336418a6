"""Which Windows code pages a text could be in, judged by whether they spell its words plausibly.

charset-normalizer cannot tell the Latin code pages apart on its own: it reads "crème" as "crčme"
in over a third of Western files, short or long. So it chooses only among the pages given here.
"""

import re

ASCII = bytes(range(128))
WESTERN = "cp1252"
_OTHER_SCRIPTS = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "cp949", "cp950", "gbk"]
# With fewer bytes than this, Greek is taken for Russian, and Chinese for Korean.
_LEAST_BYTES_OF_OTHER_SCRIPTS = 200
# A Western text borrows words from several languages, and a few may fit another page by chance.
_BORROWED_WORDS = 3

# What a word can be made of in each language, by the code page in which Windows saves it.
_LANGUAGES = {
    WESTERN: [
        "[a-zàâæçéèêëîïôœùûüÿ]*",  # French
        "[a-zàáçéèíìïòóùúü]*",  # Italian and Catalan
        "[a-záéíñóúü]*",  # Spanish
        "([a-zàáâãçéêíóôúü]|õe)*",  # Portuguese
        "[a-zåäéöüßšž]*",  # German, Swedish and Finnish
        "[a-zäõöüšž]*",  # Estonian
        "[a-zåæéø]*",  # Danish and Norwegian
        "[a-záäéèêëíïóöúü]*",  # Dutch and Afrikaans
        # Icelandic's þ, ý and ð have the bytes of three Turkish letters. Unless the text also has
        # its other vowels, they count only in their usual places: þ first, ý in the first syllable.
        "þ?([b-df-hj-np-tv]*+ý)?[abd-pr-vxyðö]*",
    ],
    "cp1250": [
        "[a-ząćęłńóśźż]*",  # Polish
        "[a-záčďéěíňóřšťúůýž]*",  # Czech
        "[a-záäčďéíľňóôšťúýž]*",  # Slovak
        "[a-záéíóöőúüű]*",  # Hungarian
        "[a-zćčđšž]*",  # Croatian and Slovene
        "[a-zăâîşţ]*",  # Romanian
    ],
    "cp1254": ["[a-zâçğ\u0131îöşûü\u0307]*"],  # Turkish, whose dotted capital I keeps its dot.
    "cp1257": ["[a-ząčęėįšųūž]*", "[a-zāčēģīķļņšūž]*"],  # Lithuanian and Latvian
}
_ICELANDIC, _ICELANDIC_VOWEL = "[a-záæðéíóöøúýþ]*", re.compile("[áæéíóøú]")
# The bytes that are no letter in any of these pages end a word.
_WORD = re.compile(
    rb"[^\0-@\[-`{-\x89\x8b\x91-\x99\x9b\xa0\xa2\xa4\xa6\xa7\xa9\xab-\xae\xb0-\xb2\xb4-\xb7\xbb"
    rb"\xd7\xf7]+"
)
# Where Western text has symbols that are letters in another page: ¿Qué, £5, ½, 3 m³, 1º, a note¹.
_WESTERN_SYMBOLS = re.compile("^[¿¡]+|^[£¥¼½¾º](?=.?$)|^[¨¯]+|^(.?m|ft|in|yd|.)?³$|[¹ºª¨½]$")
_LONG_RUN = re.compile(rb"[\x80-\x9f\xa1-\xff]{5,}")


def plausible_code_pages(sample: bytes, likely_page: str = WESTERN) -> list[str]:
    """Return the code pages that suit some words best, or none if they are too few to tell.

    `likely_page` is given alone unless another page is clearly better.
    """
    high_bytes = len(sample.translate(None, ASCII))
    in_runs, mostly_high = sum(map(len, _LONG_RUN.findall(sample))), 2 * high_bytes > len(sample)
    if likely_page in _OTHER_SCRIPTS and mostly_high:
        return [likely_page]
    # Latin scripts have an accent here and there. Other scripts have whole runs of high bytes.
    if 4 * in_runs > high_bytes or (in_runs and mostly_high):
        return _OTHER_SCRIPTS if high_bytes >= _LEAST_BYTES_OF_OTHER_SCRIPTS else []
    words = {word for word in _WORD.findall(sample) if not word.isascii()}
    misspelt = {page: _misspelt_words(words, page) for page in _LANGUAGES}
    in_any, in_one = best = min(misspelt.values())
    for page in (likely_page, WESTERN):
        if page in misspelt and misspelt[page] <= (in_any, in_one + _BORROWED_WORDS):
            return [page]
    return [page for page, counts in misspelt.items() if counts == best]


def _misspelt_words(words: set[bytes], page: str) -> tuple[int, int]:
    """Count the words that none of a page's languages can spell, and those that its best cannot."""
    texts, languages = [word.decode(page, "replace").lower() for word in words], _LANGUAGES[page]
    if page == WESTERN:
        texts = [_WESTERN_SYMBOLS.sub("", text) for text in texts]
        if any(map(_ICELANDIC_VOWEL.search, texts)):
            languages = [*languages, _ICELANDIC]
    misfits = [
        {number for number, text in enumerate(texts) if not language.fullmatch(text)}
        for language in map(re.compile, languages)
    ]
    return len(set.intersection(*misfits)), min(map(len, misfits))
