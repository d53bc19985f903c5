"""What a text is about: its numbers, however they are written, and its words other than stop words."""

from dataclasses import dataclass

from support.facts.memo import memo
from support.facts.notation import NUMBER, UNSPACED_SCRIPTS, Value, spell_in_digits, tidy, ungroup, value_of
from support.facts.patterns import regex

Gist = tuple[tuple[Value, ...], tuple[str, ...]]
STEM_LETTERS = 5

_TOKEN = regex(
    rf"{NUMBER}|[{UNSPACED_SCRIPTS}]|[^\W\d_{UNSPACED_SCRIPTS}]{{1,30}}", finds=["«add» «2.5»«kg»!", "«十»«八»"]
)
_LIST_MARKER = regex(
    r"\A[\s#]*(?:step ?\d{1,2}[.:)]|\d{1,2}[.)]|[-*•])\s+(?=\S)", finds=["«## step 1: »add"], skips=["1.5 kg", "-3"]
)
_OPERATOR = regex(r"[=+*/^<>≈]|\d ?- ?\d| - |\\(?:frac|sqrt)", finds=["«7-2» «=» 5"], skips=["well-known"])
_SUFFIX = regex(r"(?<=\w{3})(?:ies|ing|ed|es|ly|(?<!s)s|e|y)$", finds=["add«ing»", "box«es»"], skips=["glass", "red"])
_COMMONEST = """a an the of to in on at by for from with as and or but so if that this it is are was were be has have
had not no we i you he she they their its which then than because can will would do does each"""
_FUNCTION = """about above after again all also am any anything been before being below both could did doing don done
during even ever every few further her here hers him his how however into just let may me might more most much must my
nor now once only other our out over own quite rather really same shall should since some something still such them
there therefore these those though through thus hence too under until up upon us very what when where whether while
who whom why within without yes yet your s t ll ve re isn doesn many well always indeed"""
# Talk about solving, which would fit any question.
_GENERIC = """answer question problem solution solve solving reason reasoning step result final correct right wrong
think thinking thought consider careful care apply applying appropriate method approach order obtain clear obvious
simple simply easy work worked check verify sure certain confident option choice choose best good great deal kind matter
important need get go going goes make made take taking look see read find found know give given follow way thing
first next last detail thorough proper standard usual straightforward conclude conclusion arrive determine analyse
analyze analysis understand explain explanation information task time moment hope help please thank wait okay ok hmm
use using used try trying come say said put asked ask calculate calculation compute logic mistake error insert
guess idea clue unsure unable beyond hard difficult random pick sorry cannot placeholder todo tbd text lorem ipsum"""
_OPERATIONS = """add added adding plus sum subtract minus less difference remove deduct away multiply times product
divide quotient split half halve double twice triple square equal equation substitute factor expand simplify"""


@memo
def _stem(word: str) -> str:
    return _SUFFIX.sub("", word)[:STEM_LETTERS]


def _forms(words: str) -> frozenset[str]:
    """Each word with its regular endings. Not stems: "quest" or "resul" is shared with words that mean something."""
    endings = ("", "s", "d", "ed", "ing", "ly")
    return frozenset(word + ending for word in words.split() for ending in endings)


COMMONEST_WORDS = frozenset(_COMMONEST.split())
STOP_WORDS = COMMONEST_WORDS | frozenset(_FUNCTION.split()) | _forms(_GENERIC) - {"times"}
OPERATIONS = frozenset(map(_stem, _OPERATIONS.split())) - {"tim"} | {"times"}


@dataclass(frozen=True)
class Terms:
    tokens: tuple[str, ...]
    """Words and numbers in order, in lower case, with numbers in digits."""
    numbers: tuple[Value, ...]
    """In order, without their signs."""
    stems: frozenset[str]
    gist: Gist
    """The same for a step and its repetition, in symbols or in words."""
    has_operators: bool
    is_heading: bool
    """Whether it ends in a colon or a comma, or opens an item of a list. The item's number is left out of the rest."""
    length: int
    """Words and numbers as they were written. Symbols do not count, so spelling a calculation never shortens it."""


def stem_of(token: str) -> str:
    return token if token == "times" else _stem(token)


@memo
def terms_of(text: str) -> Terms:
    written = ungroup(tidy(text)).casefold()
    marker = _LIST_MARKER.match(written)
    written = written[marker.end() :] if marker else written
    tokens = tuple(_TOKEN.findall(spell_in_digits(written)))
    numbers = tuple(value_of(token) for token in tokens if token[-1].isdecimal())
    stems = [stem_of(token) for token in tokens if token not in STOP_WORDS and not token[-1].isdecimal()]
    gist = numbers, tuple(stem for stem in stems if stem not in OPERATIONS)
    is_heading = bool(marker) or written.rstrip().endswith((":", ","))
    return Terms(
        tokens,
        numbers,
        frozenset(stems),
        gist,
        bool(_OPERATOR.search(written)),
        is_heading,
        len(_TOKEN.findall(written)),
    )
