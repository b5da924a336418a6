"""Penn Treebank token rules, made to agree with the tokenizer of CoreNLP 3.4.1.

At each position the rule that reaches furthest wins, and the earlier rule wins a tie. What a rule
requires after its token counts towards its reach: that is how "do" + "n't" beats "don".
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


FUSED_WORDS = _words("cannot gimme gonna gotta lemme wanna")

# These yield to a run of letters: "st.a" is one token.
_TITLES = _words(
    """adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det dr
    drs elec ens ft gen gov govs hon insp invt jos lieut lt maj messrs mfg mlle mme mr mrs ms msgr
    mt mtg natl pfc ph pres prof profs pvt rep reps rev sen sens sfc sgt spc st ste supt supts
    treas vs wm"""
)
# These split from a single letter: "etc.a" is two tokens.
_MAY_END_SENTENCE = _words(
    """al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak dec
    ed.d esq est etc ext feb fla fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich minn
    mo mon mont neb nev nov oct okla penn ph.d plc ppte pptes ppty pptys pte ptes pty ptys rd rt sep
    sept seq sq sr sys tel tenn thu thurs tue tues univ va vt wed wis wisc wyo"""
)
_STATES_IF_CAPITALIZED = _words("ark az del ill la mass miss ore pa tex wash")
_BEFORE_NUMBERS = _words("art ca fig figs no nos op pp prop")
ABBREVIATIONS = _TITLES | _MAY_END_SENTENCE | _STATES_IF_CAPITALIZED
_SENTENCE_OPENERS = _words(
    """a about according additionally after an as at but earlier he her here however if in it last
    many more mr. ms. now once one other our she since so some such that the their then there these
    they this we what when while yet you"""
)
_FILE_EXTENSIONS = _words(
    """bat bmp c cgi class cpp dll doc docx exe gif gz h htm html jar java jpeg jpg mov mp3 pdf php
    pl png ppt ps py sql tar txt wav x xml zip"""
)

# Python counts superscripts, fractions and circled numbers as word characters.
_NUMERAL_SIGNS = (
    "\xb2\xb3\xb9\xbc-\xbe\u2070\u2074-\u2079\u2080-\u2089\u2150-\u2182\u2185-\u2189"
    "\u2460-\u24ff\u2776-\u2793\u3007\u3021-\u3029\u3220-\u32bf"
)
# The accents and vowel signs that CoreNLP keeps inside a word.
_CORENLP_MARKS = (
    "\xad\u02c2-\u0379\u0384\u0385\u03f6\u0483-\u0487\u055a-\u055f\u0591-\u05bd\u05bf\u05c1\u05c2"
    "\u05c4\u05c5\u05c7\u0615-\u061a\u064b-\u065e\u0670\u06d6-\u06fe\u070f-\u07b0\u07eb-\u07f3"
    "\u0900-\u0903\u093c-\u094e\u0951-\u0955\u0962\u0963\u0981-\u0983\u09bc-\u09c4\u09c7\u09c8"
    "\u09cb-\u09cd\u09d7\u09e2\u09e3\u0a01-\u0a03\u0a3c\u0a3e-\u0a4f\u0a81-\u0a83\u0abc-\u0acf"
    "\u0b82\u0bbe-\u0bc2\u0bc6-\u0bc8\u0bca-\u0bcd\u0c01-\u0c03\u0c3e-\u0c56\u0d3e-\u0d44"
    "\u0d46-\u0d48\u0e31-\u0e3a\u0e47-\u0e4e\u0eb1-\u0ebc\u0ec8-\u0ecd"
)
# CoreNLP drops the vowel signs of Kannada, Sinhala, Khmer and others, which makes different words
# equal. They are kept here. The marks that only style a symbol or an emoji lie outside this range.
_MARKS = _CORENLP_MARKS + "".join(
    mark for mark in map(chr, range(0x300, 0x2000)) if unicodedata.category(mark)[0] == "M"
)
# Each is a token by itself. A character that no rule takes, such as an emoji, is dropped.
_SYMBOLS = (
    r"!-/:-@\[-`{-~"
    "\x80\xa1-\xa9\xac\xae-\xb4\xb6-\xb9\xbc-\xbf\xd7\xf7\u037e\u0387\u0589\u05be\u05c0\u05c3\u05c6"
    "\u05f3\u05f4\u0600-\u0603\u0606-\u060c\u0614\u061b\u061e\u061f\u066a\u066d\u06d4\u0700-\u070d"
    "\u07f6-\u07f8\u0964\u0965\u0e3f\u0e4f\u1fbd\u2016\u2017\u2020-\u2023\u2030-\u2038\u203b"
    "\u203e-\u2042\u2044\u2070\u2074-\u207e\u2080-\u208e\u20a0\u20a4\u20ac\u2100-\u214f"
    "\u2153-\u215e\u2190-\u2bff\u3001\u3002\u3012\u30fb\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40"
    "\uff5b-\uff65\uffe0\uffe1\uffe5\uffe6"
)

_ROUND_BRACKETS = {"(": "-lrb-", ")": "-rrb-"}
_SYMBOL_SPELLINGS = {
    **_ROUND_BRACKETS,
    "[": "-lsb-",
    "]": "-rsb-",
    "{": "-lcb-",
    "}": "-rcb-",
    "¢": "cents",
    "£": "#",
    "¤": "$",
    "€": "$",
    "\x80": "$",
    "\u20a0": "$",
    "¼": "1/4",
    "½": "1/2",
    "¾": "3/4",
    "⅓": "1/3",
    "⅔": "2/3",
    "&amp;": "&",
    "&lt;": "<",
    "&gt;": ">",
    "&nbsp;": "",
    '"': "''",
    "&quot;": "''",
}
_ASCII_QUOTES = str.maketrans(
    dict.fromkeys("\x91\u2018\u201b\u2039", "`")
    | dict.fromkeys("\x92\u2019\u203a", "'")
    | dict.fromkeys("\x93\u201c\xab", "``")
    | dict.fromkeys("\x94\u201d\xbb", "''")
)
_ONE_WORD = str.maketrans({" ": "\xa0", **_ROUND_BRACKETS})


class _Rule(NamedTuple):
    pattern: re.Pattern[str]  # Group 1 is the token.
    spell: Callable[[str], str]


def treebank_tokens(text: str, following: str) -> list[str]:
    """Return the lower-cased tokens of one line. Rules may look ahead into `following`."""
    line = text + following
    tokens = []
    position = 0
    while position < len(text):
        reach, token, end = position, "", position + 1
        if line[position] != " ":
            for pattern, spell in _rules():
                match = pattern.match(line, position)
                if match and match.end() > reach:
                    reach, token, end = match.end(), spell(match[1]), match.end(1)
        if token:
            tokens.append(token.lower())
        position = end
    return tokens


def _without_soft_hyphens(token: str) -> str:
    return token.replace("\xad", "")


def _with_ascii_quotes(token: str) -> str:
    return token.replace("&apos;", "'").translate(_ASCII_QUOTES)


def _as_one_word(token: str) -> str:
    return token.translate(_ONE_WORD)


def _rule(token: str, then: str = "", spell: Callable[[str], str] = _without_soft_hyphens) -> _Rule:
    return _Rule(re.compile(f"({token})(?:{then})"), spell)


def _any_case(words: frozenset[str]) -> str:
    return "(?ai:" + "|".join(map(re.escape, sorted(words, key=len, reverse=True))) + ")"


def _capitalized(words: frozenset[str]) -> str:
    return f"(?=[A-Z]){_any_case(words)}"


_LETTER = rf"[^\W\d_{_NUMERAL_SIGNS}]"
_ALPHANUMERIC = rf"[^\W_{_NUMERAL_SIGNS}]"
# Atomic because some characters are in both sets, which would make backtracking exponential.
_WORD_LETTER = rf"(?>{_LETTER}|[{_MARKS}]|&[aeiouAEIOU](?:acute|grave|uml);)"
_WORD_PART = rf"{_WORD_LETTER}(?:{_WORD_LETTER}|\d)*"
_WORD = rf"{_WORD_PART}(?:[.!?]{_WORD_PART})*"
_CURLY_APOSTROPHE = "(?:[\x92\u2019]|&apos;)"
_APOSTROPHE = f"(?:'|{_CURLY_APOSTROPHE})"
_ANY_APOSTROPHE = f"(?:{_APOSTROPHE}|[`\x91\u2018\u201b])"
_CLITIC = f"{_APOSTROPHE}(?ai:s|m|d|re|ve|ll)"
_NOT = f"[nN]{_ANY_APOSTROPHE}[tT]"
_NO_LETTER = "[^A-Za-z]|$"
_COMPOUND_PART = f"(?:[dDlLoO]{_ANY_APOSTROPHE}{_ALPHANUMERIC})?{_ALPHANUMERIC}+"
_COMPOUND = f"{_COMPOUND_PART}(?:[-_\u058a\u2010\u2011]{_COMPOUND_PART})*"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])+"
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*(?:-(?:{_INITIALS}\.|[A-Za-z0-9\xad]+))+"
_JOINED_CAPITALS = "[A-Z]+(?:(?:&amp;|[&+])[A-Z]+)+"
_TAG_NAME = "[A-Za-z][A-Za-z0-9_:.-]*"
_TAG_ATTRIBUTE = rf"""{_TAG_NAME}(?: *= *(?:"[^"\n]*"|'[^'\n]*'))?"""
_TAG = rf"<(?:{_TAG_NAME}(?: +{_TAG_ATTRIBUTE})* */?|/{_TAG_NAME}|[!?][A-Za-z-][^>\n]*) *>"


@cache
def _rules() -> tuple[_Rule, ...]:
    """Compile the rules on first use, so that an import stays cheap."""
    return (*_word_rules(), *_address_rules(), *_period_rules(), *_number_rules(), *_sign_rules())


def _word_rules() -> Iterator[_Rule]:
    fused = _any_case(FUSED_WORDS)
    yield _rule(f"(?={fused})...", then="(?ai:not|me|na|ta)")
    yield _rule("'[tT]", then="(?ai:is|was)")
    yield _rule(_WORD, then=_CLITIC)
    yield _rule("[A-Za-z]*[A-MO-Za-mo-z]", then=_NOT)
    yield _rule(_WORD)
    yield _rule(rf"{_APOSTROPHE}(?ai:n{_APOSTROPHE}|em|till?|cause|[2-9]0s)")
    yield _rule(rf"'[nN](?=\s|$)|{_CURLY_APOSTROPHE}[nN]")
    yield _rule(rf"{_APOSTROPHE}[0-9][0-9]", then=r"\s")
    yield _rule(f"(?ai:dunkin|somethin|ol|[dlj]){_APOSTROPHE}")
    yield _rule(f"[yY]{_APOSTROPHE}", then=_LETTER)
    yield _rule(f"[A-HJ-XZn]{_ANY_APOSTROPHE}{_LETTER}{{2,}}")
    yield _rule(f"{_LETTER}+[aeiouyAEIOUY]{_ANY_APOSTROPHE}[aeiouA-Z]{_LETTER}*")
    elided = _any_case(_words("c'mon cont'd. e'er ev'ry li'l nat'l nor'easter s'mores"))
    yield _rule(f"{elided}|[oO]{_ANY_APOSTROPHE}[oO]")
    yield _rule(_CLITIC, then=_NO_LETTER, spell=_with_ascii_quotes)
    yield _rule(f"(?!'){_CLITIC}", spell=_with_ascii_quotes)
    yield _rule(_NOT, spell=_with_ascii_quotes)
    yield _rule(_COMPOUND)
    yield _rule(_DOTTED_COMPOUND)
    yield _rule(_JOINED_CAPITALS, spell=lambda token: token.replace("&amp;", "&"))
    slashed = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
    yield _rule(rf"{slashed}(?:\\?/{slashed}){{1,2}}")
    yield _rule(r"(?ai:c\+\+|[cf]#|s&p-500|s&ls|-[lr][rsc]b-|(?:pro|anti)-)")


def _address_rules() -> Iterator[_Rule]:
    path = r'[^\s"<>|()]+[^\s"<>|(){}.!?,-]'
    www_host = r'(?ai:www)\.(?:[^\s"<>|(){}.!?,]+\.)+[A-Za-z]{2,4}'
    bare_host = r"""(?:[^\s"`'<>|(){}!?$,-_]+\.)+(?ai:com|net|org|edu)"""
    yield _rule(r'(?ai:https?)://[^\s"<>|(){}]+[^\s"<>|(){}.!?,-]')
    yield _rule(f"(?:{www_host}|{bare_host})(?:/{path})?")
    yield _rule(r'<?[A-Za-z0-9][^\s"<>|(){}]*@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+>?')
    yield _rule(f"@[A-Za-z_][A-Za-z0-9_]*|#{_WORD_LETTER}+")
    yield _rule(_TAG, spell=lambda token: token.replace(" ", "\xa0"))


def _period_rules() -> Iterator[_Rule]:
    final = f"(?:{_any_case(_MAY_END_SENTENCE)}|{_capitalized(_STATES_IF_CAPITALIZED)})"
    yield _rule(rf"{final}\.", then="(?s:..)?")
    yield _rule("[A-Za-z]", then=rf"\.\s+(?:{_capitalized(_SENTENCE_OPENERS)}|{_TAG})\s")
    yield _rule(rf"(?:{_INITIALS}|{_any_case(_TITLES)}|[A-Za-z])\.")
    yield _rule(rf"{_any_case(_BEFORE_NUMBERS)}\.", then=r"\s?\d")
    for word in (_WORD, _COMPOUND, _DOTTED_COMPOUND, _JOINED_CAPITALS):
        yield _rule(rf"{word}\.", then="[,;:\u3001]")
    # After the initials, or "D.C." would be a C file.
    name = rf"(?:{_WORD_LETTER}|\d)+"
    yield _rule(rf"{name}(?:\.{name})*\.{_any_case(_FILE_EXTENSIONS)}", then=r"[\s.,!?]")


def _number_rules() -> Iterator[_Rule]:
    yield _rule(r"[-+]?(?:\d*(?:[.,:\xad\u066b\u066c]\d+)+|\d+)")
    yield _rule(r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}")
    yield _rule(r"(?:\d{1,4}[- \xa0])?\d{1,4}(?:\\?/|\u2044)\d{1,4}", spell=_as_one_word)
    gap = "[- \xa0]"
    area_code = rf"\([0-9]{{2,3}}\)[ \xa0]?|\+{{0,2}}(?:[0-9]{{2,4}}{gap})?[0-9]{{2,4}}{gap}"
    yield _rule(f"(?:{area_code})[0-9]{{3,4}}{gap}?[0-9]{{3,5}}", spell=_as_one_word)
    superscripts, subscripts = "[\u2070\xb9\xb2\xb3\u2074-\u2079]+", "[\u2080-\u2089]+"
    yield _rule(f"[\u207a\u207b\u208a\u208b]?(?:{superscripts}|{subscripts})")


def _sign_rules() -> Iterator[_Rule]:
    yield _rule(r"[A-Z]*\$|[?!]+|\*+|(?:\\\*){1,3}|#+|@+|_+|<<|>>|&#[0-9]+;")
    yield _rule("-{5,}")
    yield _rule("-{2,4}|[\x96\x97\u2013-\u2015]|&[mn]dash;", spell=lambda _: "--")
    yield _rule(r"\.{3,5}|\.(?:[ \xa0]\.){2,4}|\u2026", spell=lambda _: "...")
    quote = "[`\x91-\x94\xab\xbb\u2018-\u201f\u2039\u203a]"
    yield _rule(f"''|&apos;|{quote}{{1,2}}", spell=_with_ascii_quotes)
    yield _rule(r"[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]", then="[^A-Za-z0-9]", spell=_as_one_word)
    eye = "[-^x=~<>']"
    yield _rule(rf"{eye}_{eye}|\({eye}[_.]?{eye}\)", spell=_as_one_word)
    yield _rule(
        f"&(?ai:amp|lt|gt|nbsp|quot);|[{_SYMBOLS}]",
        spell=lambda token: _SYMBOL_SPELLINGS.get(token.lower(), token),
    )
