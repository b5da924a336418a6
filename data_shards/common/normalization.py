"""Normalise text and split it into words, in one way for inspection, training and scoring."""

import re
import unicodedata
from dataclasses import dataclass

import regex

# Marks that belong to a word or a number stay: man's, t-shirt, 3.5.
_PUNCTUATION = regex.compile(
    r"(?:(?<=[\p{L}\p{M}\d])['\u2019-](?=[\p{L}\d])|(?<=\d)[.,:](?=\d)|'(?=s\b)|[&%])(*SKIP)(*F)"
    r"|[\p{P}`]"
)
_USUAL = re.compile(r"[a-zA-Z ,.]*")  # Most captions, which need none of that.
_CONTROL = regex.compile(r"\p{Cc}")
# French puts a space before ! ? : and ;, and Dutch has "'s avonds", so those are no signs.
_TOKENISED = re.compile(r" (?:[.,]|n't|'s(?! (?:avond|ochtend|morgen|middag|nacht)s))(?: |$)")
_QUOTATION = re.compile(r"""(?<!\S)(?:" ([^"]+?) "|`` (.+?) '')(?!\S)""")
_LOOSE_SPACE = re.compile(
    r" (?=[.,;:!?%)\]]+(?: |$)|(?:'(?:s|m|d|re|ve|ll)|n't)(?: |$))|(?:(?<= [(\[$#])|(?<=^[(\[$#])) "
)
_FIRST_WORD = regex.compile(r"(?:^|(?<= [.!?] ))(?:[\"`(]+ )?\K\p{Ll}+\b")


def detokenize(text: str) -> str:
    """Turn "a dog 's ball ." into "A dog's ball.", and leave text that people wrote as it is."""
    if not _TOKENISED.search(text):
        return text
    text = _FIRST_WORD.sub(lambda word: word[0].capitalize(), text)
    return _LOOSE_SPACE.sub("", _QUOTATION.sub(r'"\1\2"', text))


@dataclass(frozen=True)
class Normalizer:
    """Composes accents (NFC), and turns white space and control codes into single spaces.

    On request it also lowercases and strips punctuation, as the papers do, or detokenizes.
    """

    lowercase: bool = False
    strip_punctuation: bool = False
    detokenize: bool = False

    def usual_words(self, text: str) -> list[str] | None:
        """Return the normalised words of plain English by a fast path, or None for other text."""
        if not (self.strip_punctuation and _USUAL.fullmatch(text)):
            return None
        return (
            (text.lower() if self.lowercase else text).replace(",", " ").replace(".", " ").split()
        )

    def __call__(self, text: str) -> str:
        if (words := self.usual_words(text)) is not None:
            return " ".join(words)
        text = text.lower() if self.lowercase else text
        if not text.isprintable():
            text = _CONTROL.sub(" ", text)
        if self.strip_punctuation:
            text = _PUNCTUATION.sub(" ", text)
        text = " ".join(unicodedata.normalize("NFC", text).split())
        if self.detokenize:
            return detokenize(text).lower() if self.lowercase else detokenize(text)
        return text


_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTERS = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]--[{_UNSPACED}]]+"
# A word, or else one character with its marks: scripts without spaces go by character. A token
# carries the space before it, so joining tokens gives the text back.
_TOKEN = regex.compile(
    rf" ?(?:'(?=s\b))?{_LETTERS}(?:['\u2019-]{_LETTERS})*| ?[^ ]\p{{M}}*", regex.VERSION1
)
_UNSPACED_CHARACTER = regex.compile(rf"([{_UNSPACED}]\p{{M}}*)")


def _is_plain(text: str) -> bool:
    """Tell whether a text has only ASCII letters, digits and spaces, so spaces split it."""
    return text.isascii() and text.encode().replace(b" ", b"").isalnum()


def split_words(text: str) -> list[str]:
    if _is_plain(text):
        return [" " + word for word in text.split()]
    return list(_TOKEN.findall(" " + text))


def space_out(text: str) -> str:
    """Put spaces around each character of the scripts that are written without them."""
    return text if text.isascii() else _UNSPACED_CHARACTER.sub(r" \1 ", text)


# pycocoevalcap has rules of its own for these, such as ½, ², ™ and curly quotes.
_ENGLISH_SIGNS = r"\x00-\xff\u2000-\u2bff"
_OTHER_SIGNS = regex.compile(rf"[^{_ENGLISH_SIGNS}]+")
_OTHER_PUNCTUATION = regex.compile(
    rf"[\p{{P}}--[{_ENGLISH_SIGNS}]]|[\xa1\xbf\u201a\u201e\u201f]", regex.VERSION1
)
_LATIN_LETTER = regex.compile(r"\p{Latin}")
_OTHER_LETTER = regex.compile(r"[\p{L}--[\p{Latin}\p{Common}]]", regex.VERSION1)
_TYPED_DANDA = regex.compile(r"[|\u09f7]")  # People type these where a keyboard lacks the danda.
_WITHOUT_PUNCTUATION = Normalizer(strip_punctuation=True)


def for_scoring(text: str, by_character: bool = True) -> str:
    """Return a caption as every score and the reward tokenize it.

    English keeps its punctuation, for pycocoevalcap's rules to judge. Those rules take the
    punctuation of other scripts for words, so it is removed here as training removes it.
    """
    if text.isascii():
        return text
    folded = unicodedata.normalize("NFKC", text)
    if 3 * len(_OTHER_LETTER.findall(folded)) > len(_LATIN_LETTER.findall(folded)):
        text = _WITHOUT_PUNCTUATION(_TYPED_DANDA.sub(" ", folded))
    else:
        text = _OTHER_SIGNS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
        text = _OTHER_PUNCTUATION.sub(" ", unicodedata.normalize("NFC", text))
    return space_out(text) if by_character else text
