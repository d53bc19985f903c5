"""A word, a name, a date or a phrase. It must stand where a sentence puts its answer: to be mentioned is not enough."""

import itertools
import re

from support.facts.patterns import regex
from support.facts.terms import STOP_WORDS, stem_of
from support.facts.wording import CONCLUSION, DENIAL, EXPLANATION, HEDGE, WORD, sentences, words

Words = tuple[str, ...]

_ARTICLES = frozenset(["the", "a", "an"])
_COPULAS = frozenset(["is", "are", "was", "were", "be", "s", "called", "named"])
_SMALL_WORDS = _COPULAS | frozenset(
    [
        "it",
        "he",
        "she",
        "they",
        "that",
        "this",
        "i",
        "think",
        "has",
        "have",
        "had",
        "in",
        "on",
        "at",
        "by",
        "to",
        "of",
        "than",
        "known",
        "as",
        "one",
    ]
)
_NAMING = frozenset(["who", "what", "which", "of", "in"])
_MAKING = frozenset(["authored", "penned", "created", "composed", "painted", "invented", "discovered", "founded"])
_KEY = "KEY0"
_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_MONTH = rf"(?P<month>{'|'.join(f'{month[:3]}(?:{month[3:]})?' for month in _MONTHS)})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = [
    regex(rf"\b{_MONTH} {_DAY}\b(?:,? (?P<year>\d{{4}}))?", re.I, finds=["on «June 9, 1987»"], skips=["June 1987"]),
    regex(rf"\b{_DAY} (?:of )?{_MONTH}\b(?:,? (?P<year>\d{{4}}))?", re.I, finds=["on «9th of June 1987»"]),
    regex(r"\b(?P<year>\d{4})-(?P<month>0[1-9]|1[0-2])-(?P<day>\d\d)\b", finds=["«1987-06-09»"]),
]
_TIME_OR_CODE = regex(
    r"\d:\d\d|\A\d+(?:-\d+)+\Z|\A\d+([/.])\d+\1\d+\Z",
    finds=["«3:45» pm", "«9/6/1987»", "«1914-1918»"],
    skips=["3:4", "1/2"],
)
_HALF_OF_DAY = regex(r"(?<=\d) ?([ap])\.?m\b\.?", re.I, finds=["3:45« p.m.»"])
_ASKS_FOR_CASE = regex(
    r"\b(?:(?:upper|lower|title|camel|snake)[- ]?case|capitali[sz]|capital letters|capitals|genotype)",
    re.I,
    finds=["in «upper case»"],
    skips=["the capital of Peru"],
)
_OFFERED = regex(
    r"\b(\w+),? (?:or|versus|vs\.?) (?=(?:the |an? )?(\w+))", re.I, finds=["«tiger or »lynx?"], skips=["tiger"]
)
_REMARK = regex(r" ?\(([^()]*)\)", finds=["carbon dioxide« (CO2)»"])
_CONTRAST = regex(
    r"(?:,| and) not |,? (?:rather than|instead of) |, an? (?=\w+(?: \w+){2,}\.?\Z)",
    finds=["Paris«, not »Lyon", "Paris«, a »city on the Seine"],
)
_CONCESSION = regex(r",? (?:although|(?:even )?though|while|whereas|but) ", finds=["Bern«, although »Zurich is big"])
_NAME = r"[A-Z][\w.'-]*(?: [A-Z][\w.'-]*){0,3}"
_ANOTHER_ROLE = regex(
    rf"\A(?:{_NAME} (?:is|was) (?:the|its) (?P<after>[\w' ]+)|(?:the|its) (?P<before>[\w' ]+) (?:is|was) {_NAME})\.?\Z",
    finds=["«Ankara is the capital.»", "«its capital is Ankara»"],
    skips=["some say Ankara"],
)
_ENDORSING = regex(
    r"\b(?:answer|guess|choice|option|pick|right|correct|real|true|actual|better|best|likel\w+|probabl\w+|other|one)\b",
    finds=["the «better» «guess»"],
)
_RANKING = regex(
    r"\b(?:\w{2,}est|most|more|least|(?:larg|bigg|small|great|high|long)er)\b", re.I, finds=["the «largest»"]
)
_PLACES = frozenset(["city", "town", "country", "state"])
_WHEN = regex(
    r",? (?:(?:and |who )(?:was )?(?:first )?[a-z]+ed (?:it )?)?in (?:1\d|20)\d\d\b(?=\.?\Z| by )",
    finds=["by Twain« and published in 1884».", "written« in 1884» by Twain"],
)
_ALSO_CALLED = (
    r"(?:(?:also |better |otherwise )?(?:known as|called)|a\.?k\.?a\.?|or|born|(?:whose )?real name(?: is| was)?"
    r"|(?:the )?(?:pen name|pseudonym)(?: of)?)"
)
_WRONG = regex(r"\b(?:wrong|incorrect|false)\b", re.I, finds=["Paris is «wrong»"])
_SEPARATOR = regex(r"[,;&|、]|(?<!\d)/| and ", finds=["Lyon«,» Paris«/»Nice"], skips=["1/2"])


def is_date_or_time(key: str, question: str) -> bool:
    """Whether the key only looks like arithmetic or a list: a date, a time, a span of years or a telephone number."""
    return bool(_TIME_OR_CODE.search(key) or any(date.fullmatch(key) for date in _DATES))


def with_one_name(answer: str, keys: list[str]) -> str:
    """The answer without an alias that only names the key again: "Mark Twain (Samuel Clemens)"."""
    named = [key for key in keys if key[0].isalpha() and key.casefold() in answer.casefold()]
    if len(named) < 2:
        return answer
    name = rf"\**(?:{'|'.join(map(re.escape, sorted(named, key=len, reverse=True)))})\**"
    again = rf" ?\((?:{_ALSO_CALLED}:? )?{name}\)|,? {_ALSO_CALLED} {name}(?:,(?= [a-z])|(?=[.,]|\Z))"
    return re.sub(rf"({name})(?:{again})", r"\1", answer, flags=re.I)


def read(claim: str, key: str, question: str) -> bool | None:
    if not any(map(str.isalnum, key)):
        return claim.replace(" ", "").strip(".\"'") == key.replace(" ", "")
    claim, key = _standard(claim), _standard(key)
    if not _HALF_OF_DAY.search(key):
        claim = _HALF_OF_DAY.sub("", claim)
    wanted, said = _phrase(key), _phrase(claim)
    if said == wanted or (said and said == _phrase(_REMARK.sub("", key))):
        return _same_case(claim, key, question)
    if _find(wanted, said) is None:
        # Part of a name, its plural or its initials may be just as right.
        stems = {stem_of(word) for word in wanted if word not in STOP_WORDS and word.isalpha()}
        is_near = not stems.isdisjoint(map(stem_of, said)) or "".join(said) in (
            "".join(wanted),
            "".join(w[0] for w in wanted),
        )
        return None if is_near and not HEDGE.search(claim) and not re.search(r"[\d+#]", key) else False
    return _read_prose(claim, key, question) and _same_case(claim, key, question)


def _read_prose(claim: str, key: str, question: str) -> bool | None:
    """The verdict on a claim that mentions the key among other words."""
    # The key's own "or", "not" and commas must not be taken for the answer's.
    pattern = r"(?<![^\W\u3040-\u9fff])" + r"\W{0,4}".join(map(re.escape, _phrase(key))) + r"(?![^\W\u3040-\u9fff])"
    said = sentences(re.sub(pattern, _KEY, claim, flags=re.I))
    sentence = said[-1] if CONCLUSION.match(said[-1]) else said[0]
    others = [words(each)[:-1] for each in said if _KEY not in each and not each.endswith((":", "!"))]
    frames = {words(each)[:-1] for each in said if _KEY in each}
    if any(len(frame) < 3 or frame in frames for frame in others):
        return False  # One guess after another.
    sentence = EXPLANATION.split(CONCLUSION.sub("", sentence))[0]
    main, *conceded = _CONCESSION.split(sentence, maxsplit=1)
    if _KEY not in main:
        main, conceded = sentence, []
    main = _CONTRAST.split(main)[0]
    if HEDGE.search(sentence) or DENIAL.search(main) or _WRONG.search(main) or (_KEY in sentence and _KEY not in main):
        return False
    # An abbreviation is no second guess.
    main = _REMARK.sub(lambda found: "" if re.fullmatch(r"[A-Z]\w?[A-Z\d]+", found[1]) else f", {found[1]}", main)
    before, found, after = (main if re.search(r"\d", key) else _WHEN.sub("", main)).partition(_KEY)
    verdict = _is_in_place(before, after.replace(_KEY, ""), question) if found else None
    return _leaves_it_standing(conceded[0], main, question) if verdict and conceded else verdict


def _leaves_it_standing(clause: str, main: str, question: str) -> bool | None:
    """Whether what follows "although" only gives another name a role that the question does not ask about."""
    asked = {stem_of(word) for word in WORD.findall(question) if word.islower() and word not in STOP_WORDS | _PLACES}
    is_on_topic = not asked.isdisjoint(map(stem_of, words(clause))) or _ENDORSING.search(clause)
    if _WRONG.search(clause) or (DENIAL.search(clause) and (is_on_topic or len(words(clause)) < 4)):
        return False
    is_rival = is_on_topic or DENIAL.search(clause) or (_RANKING.search(clause) and _RANKING.search(question))
    is_stated = not asked.isdisjoint(map(stem_of, words(main)))
    return (bool(_ANOTHER_ROLE.match(clause)) and is_stated and not is_rival) or None


def _is_in_place(before: str, after: str, question: str) -> bool | None:
    """Whether the words around the key make it the sentence's subject or its complement, and add no rival."""
    lead, tail = (tuple(word for word in words(part) if word not in _ARTICLES) for part in (before, after))
    offered = {word.casefold() for pair in _OFFERED.findall(question) for word in pair} - _SMALL_WORDS
    if not offered.isdisjoint(lead + (tail[: tail.index("than")] if "than" in tail else tail)):
        return None if _COPULAS.intersection(lead + tail) else False
    asked = words(next((each for each in reversed(sentences(question)) if each.endswith("?")), question))
    if _leads_to_it(lead, before, asked) and _follows_it(tail, after, asked):
        return True
    parts = _SEPARATOR.split(f"{before}{_KEY}{after}")
    # "Paris, France" may be one place, where "Lyon, Paris" and "Paris and Lyon" are two.
    is_list = len(parts) > 2 or (len(parts) == 2 and (_KEY in parts[1] or " and " in after))
    is_heap = len(lead + tail) > 2 and STOP_WORDS.isdisjoint(lead + tail) and (before + after).isascii()
    # "And died in Rome" goes on with the sentence.
    is_short = all(
        len(part.split()) < 4 and not re.match(r" ?(?:[a-z]+ed|is|was|has|it) \w", part) for part in parts[1:]
    )
    return False if (is_list and is_short) or is_heap or lead[-1:] == ("non",) or before == "-" else None


def _leads_to_it(lead: Words, before: str, asked: Words) -> bool:
    """Any subject will do before "is". Other words, such as "It opened in", must be the question's."""
    if before.endswith("-"):
        return False
    if not lead or lead[-1] in _COPULAS or before.rstrip(" \"'").endswith((":", "是", "は")):
        return True
    new = _new(lead, asked)
    # "Written by" may be the question's "wrote", but "copied by" is not.
    is_passive = lead[-1] == "by" and len(new) == 1 and (new[0] in _MAKING or not new[0].endswith("ed"))
    return lead[-1] in _SMALL_WORDS - {"than"} and (not new or is_passive)


def _follows_it(tail: Words, after: str, asked: Words) -> bool:
    """Whether what follows only says the question again, as "is the capital", "wrote Emma" and ", Peru" do."""
    if not tail or tail == ("で", "す"):
        return True
    if after[0] in "-'" or _new(tail, asked):
        return False
    pairs = list(itertools.pairwise(word for word in asked if word not in _ARTICLES))
    named = {word for link, word in pairs if link in _NAMING} | {owner for owner, mark in pairs if mark == "s"}
    return tail[0] in named or (tail[0] in _SMALL_WORDS and not _SEPARATOR.search(after))


def _new(said: Words, asked: Words) -> list[str]:
    stems = set(map(stem_of, asked))
    return [word for word in said if word not in _SMALL_WORDS and stem_of(word) not in stems]


def _same_case(claim: str, key: str, question: str) -> bool | None:
    """Case is free, except where the question asks for it or the key is a symbol: Co is not CO."""
    if set(WORD.findall(key)) <= set(WORD.findall(claim)):
        return True
    if _ASKS_FOR_CASE.search(question):
        return False
    return None if re.fullmatch(r"[A-Z][a-zA-Z]\d?|[a-z][A-Z]\w?|[A-Z]", key) else True


def _phrase(text: str) -> Words:
    said = words(text)
    return said[1:] if len(said) > 1 and said[0] in _ARTICLES and said[1].isalnum() else said


def _find(part: Words, whole: Words) -> int | None:
    return next((at for at in range(len(whole)) if whole[at : at + len(part)] == part), None)


def _standard(text: str) -> str:
    """The text with one way to write a date, and one for a.m. and p.m."""

    def date(found: re.Match[str]) -> str:
        month = found["month"].lower()
        name = (
            _MONTHS[int(month) - 1] if month.isdecimal() else next(each for each in _MONTHS if each.startswith(month))
        )
        return f"{name} {int(found['day'])} {found['year'] or ''}".rstrip()

    for pattern in _DATES:
        text = pattern.sub(date, text)
    return _HALF_OF_DAY.sub(lambda found: f" {found[1].lower()}m", text)
