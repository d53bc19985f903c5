"""One option of several, picked by its label, its text or both. Other options may be discussed, but not picked."""

import functools
import re

from support.facts.claims import chosen_label, final_claim
from support.facts.notation import tidy
from support.facts.patterns import regex
from support.facts.quantities import as_quantity, stated_quantities
from support.facts.wording import CONCLUSION, DOUBT, EXPLANATION, HEDGE, NEGATION, WORD, sentences, words
from support.records import Prompt

_LISTED_OPTION = regex(r"^ *\(?([A-J])[).:] +(.+)", re.M, finds=["Which?\n«(A) granite»\n«B. chalk»"])
_CLAUSE_BREAK = regex(
    r"[,;:]|(?<![Aa]nything)(?<![Aa]ll) (?:but|while|whereas)\b"
    r"| (?=(?:and |\()?(?:not|rather than|instead of|unlike|than) (?:option )?\(?\w\b)",
    finds=["B«,»« »not A", "B« »not A"],
    skips=["B is not right"],
)
_RULED_OUT = regex(
    rf"{NEGATION}|\b(?:wrong|incorrect|false|unlike|than|trap|distractors?|eliminate\w*|rule[sd]? out)\b",
    re.I,
    finds=["A is «wrong»"],
)
_ENDORSED = regex(r"\b(?:correct|right|best|too|as well|also (?:works|fits|possible))\b", re.I, finds=["A is «right»"])
_ALL_WRONG = regex(
    r"(?:\(?\b\w\)?,? +(?:and )?){2,10}are (?:all |both )?(?:wrong|incorrect)", finds=["B. «A, C and D are wrong»"]
)
_NO_OPTION = "?"
_FILLER = frozenset(
    ["option", "options", "choice", "and", "or", "it", "is", "s", "the", "i", "choose", "pick", "think", "also"]
)
_ALONE = r"(?<![a-zA-Z\d.'-])(?:{0})(?![a-zA-Z\d'+#]|-\w|\.\w)"
_AS_A_WORD = r"(?![AI] (?!(?:or|and|is|because|since|would|seems)\b)(?:[a-z\d(]))"


def options(key: str, prompt: Prompt) -> dict[str, str] | None:
    """The options, if the key is one of them: the prompt's, or for a bare letter those that its text lists."""
    if prompt.choices:
        return prompt.choices if chosen_label(key, prompt.choices) else None
    if re.fullmatch(r"\(?[A-J]\)?", key):
        return dict.fromkeys("ABCDEFGHIJ", "") | dict(_LISTED_OPTION.findall(prompt.prompt))
    return None


def read(answer: str, keys: list[str], choices: dict[str, str]) -> bool | None:
    right = {chosen_label(key, choices) for key in keys}
    if label := chosen_label(answer, choices):
        return label in right
    # An option's own words may hold "not", "or" or a capital A, so each gives way to its label first.
    text = _with_labels(tidy(answer), tuple(choices.items()))
    if not (claim := final_claim(text)):
        return False
    picked, is_clear = _picked(claim, choices)
    if not picked and not is_clear:
        return None
    if is_clear or len(picked) == 1:
        return len(picked) == 1 and picked <= right
    return None if picked & right else False


def _picked(claim: str, choices: dict[str, str]) -> tuple[set[str], bool]:
    """The options that a claim picks, and whether its wording is clear."""
    if label := chosen_label(claim, choices):
        return {label}, True
    said = [(sentence, _upheld(sentence, choices)) for sentence in sentences(claim)]
    said = [(sentence, labels) for sentence, labels in said if labels]
    if not said:
        stated = stated_quantities(claim) if not _named(claim, choices) else []
        values = {label for label, text in choices.items() if as_quantity(tidy(text)) in stated}
        # Words that name no option may be one in other words.
        return values, bool(stated or _named(claim, choices) or len(words(claim)) < 2 or not any(choices.values()))
    known = _FILLER | {label.casefold() for label in choices} | {"/"}
    bare = [labels for sentence, labels in said if known.issuperset(words(sentence))]
    endorsed = [labels for sentence, labels in said if _ENDORSED.search(sentence)]
    # A conclusion outweighs a walk through the options, but not one option that was already picked.
    if CONCLUSION.match(said[-1][0]) and len(bare) != 1:
        deciding = [said[-1][1]]
    else:
        deciding = bare + endorsed or [labels for _, labels in said]
    picked = set().union(*deciding)
    is_hedged = any(len(labels) > 1 and labels in deciding and HEDGE.search(each) for each, labels in said)
    return picked, bool(bare or endorsed or is_hedged)


def _upheld(sentence: str, choices: dict[str, str]) -> set[str]:
    """The options that a sentence names, other than in its working, in its explanation or to rule them out."""
    main = EXPLANATION.split(sentence)[0]
    main = main if _named(main, choices) else sentence
    if _named(result := main.rpartition("=")[2], choices):
        main = result
    clauses = [clause for clause in _CLAUSE_BREAK.split(_ALL_WRONG.sub("", main)) if not _RULED_OUT.search(clause)]
    labels = {label for clause in clauses for label in _named(clause, choices)}
    # "B or something else" offers a second answer, though it is no option.
    is_hedged = labels and len(words(main)) < 7 and any(map(HEDGE.search, clauses)) and not DOUBT.match(main)
    return labels | {_NO_OPTION} if is_hedged else labels


def _named(text: str, choices: dict[str, str]) -> set[str]:
    # "A" and "I" are also words, and a digit is also a number.
    either = "|".join(map(re.escape, choices))
    letters = "|".join(re.escape(label) for label in choices if not label.isdecimal()) or "(?!)"
    marked = rf"(?i:(?<!\w)\((?:{either})\)|\((?:{letters})\)|\b(?:option|choice) (?:{either})\b|\A\W*(?:{either})\))"
    found = re.findall(f"{marked}|{_AS_A_WORD}{_ALONE.format(letters)}", text)
    named = {words(each)[-1] for each in found}
    return {label for label in choices if label.casefold() in named}


def _with_labels(text: str, choices: tuple[tuple[str, str], ...]) -> str:
    pattern, labels = _option_texts(choices)

    def labelled(found: re.Match[str]) -> str:
        label = labels[(found.lastindex or 1) - 1]
        # A text that opened a sentence with a capital must still do so.
        is_new = found[0].lstrip()[0].isupper() and not text.endswith(f"{label}.", 0, found.start())
        return f" Option ({label})" if is_new else f" ({label})"

    return re.sub(pattern, labelled, text, flags=re.I) if labels else text


@functools.lru_cache(256)
def _option_texts(choices: tuple[tuple[str, str], ...]) -> tuple[str, list[str]]:
    """A pattern with one group for each option's text, longest first, and the labels in that order."""
    labels = {label.casefold() for label, _ in choices}
    texts = [
        (label, WORD.findall(tidy(text)))
        for label, text in choices
        if text.strip(" .").casefold() not in labels or text.isdecimal()
    ]
    texts = sorted(((label, parts) for label, parts in texts if parts), key=lambda each: -len("".join(each[1])))
    either = "|".join("(" + r"[^\w\n<>=+%]{0,4}".join(map(re.escape, parts)) + ")" for _, parts in texts)
    return rf" ?(?<![a-zA-Z\d/^(-])(?<!\d[.,])(?:{either})(?![a-zA-Z\d%+#^]|[.,/-]\w)", [label for label, _ in texts]
