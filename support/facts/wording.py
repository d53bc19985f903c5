"""The wording that every kind of answer shares: sentences, words, hedges and denials."""

import re
import unicodedata

from support.facts.memo import memo
from support.facts.notation import UNSPACED_SCRIPTS
from support.facts.patterns import regex

NEGATION = (
    r"(?:\b(?:not|never|neither|nor|cannot|except|rather than|instead of|other than|(?:anything|all) but|doubt"
    r"|nicht|keine?|pas|no (?:es|son)|não|non è|niet|не)\b|n't\b|不是|ではな|ではあり|じゃな|아니)"
)
_MAYBE = (
    r"\b(?:maybe|perhaps|possibly|alternatively|(?:could|might|may) (?:also )?be(?! [a-z]{2,}(?:ing|ed|[kv]en)\b)"
    r"|vielleicht|peut-être|quizás?|tal ?vez|forse|misschien|возможно)\b|也许|可能是|かもしれ"
)
_OR = (
    r"\b(?:or|either|versus|vs|oder|ou|oppure|или|або|lub|albo|nebo|eller|veya|atau|hoặc|vagy|أو|या)\b"
    r"|(?<=\d )[ouó](?= \d)|或|还是|または|(?<=\d)か(?=\d)|또는"
)
DOUBT = regex(_MAYBE, re.I, finds=["It «could be» 5"], skips=["4 or 5"])
HEDGE = regex(f"{_OR}|{_MAYBE}", re.I, finds=["4, «or» «maybe» 5", "4 «oder» 5", "4«或»5"], skips=["order"])
DENIAL = regex(NEGATION, re.I, finds=["It is«n't» 4", "«nicht» 4"], skips=["note"])
REFUSAL = regex(
    r"(?:\b(?:cannot|not|unable to|impossible to)|n't) (?:be )?(?:uniquely )?(?:determine|know|tell|sure|solve)"
    r"|\bno idea\b",
    re.I,
    finds=["I am «not sure»"],
)
CONCLUSION = regex(
    r"\A\W*(?:so|thus|therefore|hence|in conclusion|overall)\b[,:]? *", re.I, finds=["«So, »Paris"], skips=["Soda"]
)
EXPLANATION = regex(r"(?<=\S),? (?:because|since|which|as it|as they)\b", finds=["B«, because» it floats"])
_ABBREVIATION = r"(?<!\b[DMS][rt]\.)(?<!\bMrs\.)(?<!\b[A-Z]\.[A-Z]\.)"
_SENTENCE_END = regex(
    rf"(?<=[.!?]){_ABBREVIATION} +(?=[A-ZÀ-ÞА-Я])|(?<=。)|\n",
    finds=["It is 4.« »Done."],
    skips=["4 lbs. of rice", "St. Louis"],
)
_LETTER = rf"(?:[^\W_{UNSPACED_SCRIPTS}]|[\u0900-\u0963\u0980-\u0e7f])"
WORD = regex(
    rf"(?<!\w)-(?= ?\d|[a-z]\b)|\d+(?:[.:]\d+)+|{_LETTER}+|[{UNSPACED_SCRIPTS}]"
    r"|(?<=\d)!|[+#%<>=≤≥≠^√/]|(?<=\b\w)-(?!\w)",
    finds=["«at» «3:45», «c»«#»", "«x» «<» «-»«4»", "«well»-«known»!"],
)
_SPACED_RATIO = regex(r"(?<=\d) ?: ?(?=\d)", finds=["3« : »4"])
_ACCENT = regex("[\u0300-\u036f]", finds=["e«\u0301»"])


def sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_END.split(text) if (sentence := part.strip()).strip(".,:*")]


@memo
def words(text: str) -> tuple[str, ...]:
    """The words, numbers and symbols that mean something, in lower case and without accents or punctuation."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text.replace("≠", "<>"))))
    return tuple(WORD.findall(_SPACED_RATIO.sub(":", text.casefold())))
