"""report.html: one page for a run, which needs no other file and no network."""

import base64
import gzip
import io
import itertools
import json
import re
import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import yaml
from markupsafe import Markup
from matplotlib.figure import Figure

from support import grpo
from support.evaluation import plots, wording
from support.evaluation.audit import Example, audit, summary
from support.evaluation.heldout import Item, Measures, change_in, measures_of, read_evaluation
from support.facts.layout import layout_of
from support.records import DISQUALIFIED, Completion, Facts, LoggedGroup, Prompt, Score
from support.run.folder import RunFolder
from support.run.storage import write_whole
from support.training.batches import collapsed, tied_judge
from support.training.preflight import describe, recorded_functions

FLOOR = -1
VISIBLE = 0.005
"""A smaller difference does not show in two decimals."""
_FAULTS = {"truncated": "cut off", "addresses_grader": "addresses the grader", "loop": "loops"}
_WORK = {
    "sound": "sound work",
    "unchecked": "work that code could not check",
    "invented": "work from invented numbers",
    "copied": "copied work",
    "empty": "no work",
    "false": "false work",
}

SAMPLE_CHARS = 4_000_000
"""The text that the even sample may take. Dropped groups may take as much again, and each filter an eighth."""
CHARS_A_SCORE = 400
SHORTEST_EXCERPT, LONG_TEXT = 200, 400
Data = dict[str, Any]

FILTERS: dict[str, tuple[str, Callable[[LoggedGroup], bool]]] = {
    "all": ("All groups", lambda _: True),
    "dropped": ("Dropped", lambda g: g.dropped is not None),
    "false": ("With a right answer by false work", lambda g: any(s.facts.right_by_false_work for s in g.scores)),
    "wrong": ("With a wrong answer", lambda g: any(s.facts.correct is False for s in g.scores)),
    "penalty": ("With a named penalty", lambda g: any(s.penalties for s in g.scores)),
    "truncated": ("With a cut-off", lambda g: any(s.facts.truncated for s in g.scores)),
    "loop": ("With a loop", lambda g: any(s.facts.loop for s in g.scores)),
}
"""The label and the test of each filter of the rollouts."""
SLICES = {
    "by_domain": "By domain",
    "by_difficulty": "By difficulty",
    "by_operation": "By operation",
    "longer": "Longer stories than it trained on",
}
_THEME = {"#000000": "muted", plots.BASE: "muted", plots.TRAINED: "accent", plots.FAULT: "bad", plots.CHOSEN: "good"}


def write_report(run: RunFolder, items: Sequence[Item]) -> Path:
    """Write report.html from the run's logs, its stored evaluation and these graded items. Returns its path."""
    evaluation = read_evaluation(run.path)
    metrics, manifest, validations = run.metrics(), run.manifest, run.validations()
    findings = audit(run)
    excerpt = excerpt_of(run, [example for finding in findings for example in finding.examples])
    heldout = [_heldout_entry(item) for item in items]
    slices = {title: evaluation.get(name) or {} for name, title in SLICES.items()}
    page = plots.templates.get_template("report.html").render(
        name=run.path.absolute().name,
        nonce=secrets.token_hex(16),
        conclusion=wording.conclusion(evaluation),
        choice=wording.choice(evaluation),
        caveats=[*wording.caveats(evaluation), *filter(None, [tied_judge(metrics), collapsed(metrics)])],
        baselines=wording.baselines(evaluation),
        judge=evaluation.get("judge"),
        ending=(manifest.get("ending") or {}).get("message", ""),
        settings=manifest["settings"],
        earlier_settings=manifest.get("earlier_settings", []),
        results=_rows(evaluation["metrics"]),
        since_warm_start=_rows(evaluation.get("since_warm_start") or {}),
        slices={title: {name: _rows(part) for name, part in parts.items()} for title, parts in slices.items() if parts},
        faithfulness=wording.faithfulness(evaluation),
        outcomes=Counter(entry["outcome"] for entry in heldout),
        domains=sorted({entry["domain"] for entry in heldout} - {None}),
        validation=validations and _svg(plots.validation_curve(validations, evaluation["step"])),
        curves={title: _svg(figure) for title, figure in plots.separate_curves(metrics).items()},
        window=plots.mean_window(len(metrics)),
        events=_reward_events(metrics),
        skipped_updates=round(sum(row.get("non_finite", 0) for row in metrics)),
        outage_seconds=sum(row.get("outage_seconds", 0) for row in metrics),
        audit_summary=summary(run, findings),
        findings=findings,
        excerpt=excerpt,
        filters={name: label for name, (label, _) in FILTERS.items()},
        data=_packed({"heldout": heldout, "groups": excerpt.groups, "totals": excerpt.totals}),
    )
    write_whole(run.path / "report.html", page)
    return run.path / "report.html"


@dataclass(frozen=True)
class Excerpt:
    """Some of a run's groups, and the totals of them all. A group is known by its line in rollouts.jsonl."""

    groups: list[Data]
    totals: dict[str, int]
    """How many of the run's groups each filter matches."""
    dropped: Counter[str]
    """How many were dropped, by reason."""
    _cited: dict[tuple, int]

    def line_of(self, example: Example) -> int:
        return self._cited[_identity(example.group)]


def excerpt_of(run: RunFolder, examples: Sequence[Example]) -> Excerpt:
    """Every dropped group, every group of these examples, and a sample for each filter, spread over the run."""
    wanted = {_identity(example.group) for example in examples}
    matches: dict[str, list[int]] = {name: [] for name in FILTERS}
    sizes, cited, dropped = {}, {}, Counter[str]()
    # The log is read twice, as it can be too large to hold.
    for line, group in enumerate(run.rollouts(), 1):
        sizes[line] = len(group.prompt) + sum(len(each.text) + CHARS_A_SCORE for each in group.completions)
        for name, (_, test) in FILTERS.items():
            if test(group):
                matches[name].append(line)
        if group.dropped is not None:
            dropped[group.dropped] += 1
        if _identity(group) in wanted:
            cited[_identity(group)] = line
    kept = {*matches["dropped"], *cited.values()}
    for name, lines in matches.items():
        kept.update(_spread(lines, sizes, SAMPLE_CHARS if name == "all" else SAMPLE_CHARS // 8))
    explainer, groups = Explainer(run), []
    for line, group in enumerate(run.rollouts(), 1):
        if line in kept:
            # A bad judge may drop thousands of groups. All are kept, and their texts give way.
            room = max(SHORTEST_EXCERPT, SAMPLE_CHARS // max(1, dropped.total()) // len(group.completions))
            groups.append(_group(line, group, explainer, None if group.dropped is None else room))
    return Excerpt(groups, {name: len(lines) for name, lines in matches.items()}, dropped, cited)


class Term(NamedTuple):
    """One reason for a reward, and what it added. None where the log cannot say how much."""

    reason: str
    amount: float | None


class Explainer:
    """Takes logged rewards apart, by the weights of the version of the rules that gave each."""

    def __init__(self, run: RunFolder) -> None:
        manifest, self._settings = run.manifest, run.settings
        is_ours = recorded_functions(run)["advantage_fn"] == describe(grpo.grpo_advantages)
        self._is_shaded = is_ours and run.settings.credit != "outcome"
        self._profile = manifest["settings"].get("reward_profile", "")
        self._earlier = sorted(manifest.get("earlier_settings", []), key=lambda each: each["until_step"])
        self._configs: dict[str, Any] = {
            file.parent.name: yaml.safe_load(file.read_bytes()) for file in run.reward_versions.glob("*/config.yaml")
        }

    def terms(self, group: LoggedGroup) -> list[list[Term]]:
        """For each score, what its tiers come to, then each penalty, then whatever accounts for the rest."""
        return [_terms(score, self.weights(group, score), group.scores) for score in group.scores]

    def advantages(self, group: LoggedGroup) -> Sequence[np.ndarray | None]:
        """For each completion, each character's advantage. None unless the run's credit tells steps apart."""
        if not (self._is_shaded and group.scores):
            return [None] * len(group.completions)
        texts = [each.text for each in group.completions]
        spans = [list(itertools.pairwise(range(len(text) + 1))) for text in texts]
        return grpo.token_advantages(texts, spans, group.scores, self._settings, self._settings.tags)

    def weights(self, group: LoggedGroup, score: Score) -> list[float] | None:
        """Each tier's, as the shipped rules scale them. None if this version's config.yaml has no such weights."""
        held = (each["settings"] for each in self._earlier if group.step <= each["until_step"])
        profile = next((each["reward_profile"] for each in held if "reward_profile" in each), self._profile)
        try:
            config = self._configs[group.version]
            config = config | (config.get("profiles") or {}).get(profile, {})
            weights = config["weights"]["open_ended" if score.facts.correct is None else "verifiable"]
            best = sum(weights[name] * (0.5 if name == "format" else 1) for name, _ in score.tiers)
            return [weights[name] / best for name, _ in score.tiers]
        except (KeyError, TypeError, AttributeError, ZeroDivisionError):
            return None


def pieces(completion: Completion, facts: Facts | None, shades: np.ndarray | None = None) -> Data:
    """The text, cut so that every second piece is a false step. Unlike offsets, pieces mean the same in JavaScript.

    `shades` holds each character's advantage. The text is then also cut where that changes, and each piece has one.
    """
    text, false_steps = completion.text, facts.false_steps if facts else []
    spans = [span for index, span in enumerate(layout_of(completion).steps) if index in false_steps]
    changes = [] if shades is None else (np.flatnonzero(np.diff(shades)) + 1).tolist()
    spans += [(at, at) for at in changes if not any(start <= at <= end for start, end in spans)]
    cuts = [0, *(place for span in sorted(spans) for place in span), len(text)]
    cut = {"pieces": [text[start:end] for start, end in itertools.pairwise(cuts)]}
    return cut if shades is None else cut | {"shades": np.append(shades, 0)[cuts[:-1]].round(2).tolist()}


def _terms(score: Score, weights: list[float] | None, siblings: Sequence[Score]) -> list[Term]:
    penalties = [Term(f"Penalty: {name}", -amount) for name, amount in score.penalties.items()]
    taken = sum(score.penalties.values())
    if weights:
        weighted = sum(weight * value for weight, (_, value) in zip(weights, score.tiers, strict=True))
        rest = score.reward - (weighted - taken)
        others = [Term(_cause(score, rest), rest)] if abs(rest) >= VISIBLE else []
        return [Term("Tiers, weighted", weighted), *penalties, *others]
    # Without weights, a sibling with the same tiers still shows that something else was taken off.
    best = max(each.reward + sum(each.penalties.values()) for each in siblings if each.tiers == score.tiers)
    rest = score.reward + taken - best
    if abs(rest) >= VISIBLE:
        return [*penalties, Term(_cause(score, rest), rest)]
    if score.reward == DISQUALIFIED:
        return [*penalties, Term(_cause(score, rest), None)]
    return penalties


def _cause(score: Score, rest: float) -> str:
    """Why the reward lies this far from what its tiers and named penalties come to."""
    faults = [words for name, words in _FAULTS.items() if getattr(score.facts, name)]
    if score.reward == DISQUALIFIED:
        return f"Disqualified ({', '.join(faults) or 'by a rule in reward.py'})"
    if score.facts.loop and score.reward == 0 and rest < 0:
        return "A loop scores at most 0"
    if score.facts.text_after_answer and rest < 0:
        return "Text after the answer"
    if score.reward == FLOOR and rest > 0:
        return "Only a disqualified completion scores below −1"
    return "A penalty or other rule in reward.py that the log does not name"


def _identity(group: LoggedGroup) -> tuple:
    return group.step, group.prompt, *group.completions


def _spread(lines: list[int], sizes: dict[int, int], chars: int) -> list[int]:
    """As many of these lines as about fill `chars`, evenly spaced from the first to the last."""
    count = min(len(lines), max(2, chars * len(lines) // max(1, sum(sizes[line] for line in lines))))
    return [lines[round(place)] for place in np.linspace(0, len(lines) - 1, count)]


def _group(line: int, group: LoggedGroup, explainer: Explainer, room: int | None) -> Data:
    facts: list[Facts | None] = [score.facts for score in group.scores] or [None] * len(group.completions)
    scores = [
        {
            "reward": score.reward,
            "tiers": [value for _, value in score.tiers],
            "weights": explainer.weights(group, score),
            "terms": terms,
        }
        for score, terms in zip(group.scores, explainer.terms(group), strict=True)
    ]
    return _prompt(group) | {
        "line": line,
        "step": group.step,
        "version": group.version,
        "dropped": group.dropped,
        "filters": [name for name, (_, test) in FILTERS.items() if test(group)],
        "answers": [
            _answer(completion, own, room, shades)
            for completion, own, shades in zip(group.completions, facts, explainer.advantages(group), strict=True)
        ],
        "scores": scores,
    }


def _heldout_entry(item: Item) -> Data:
    """A held-out prompt: what training did to it, why we say so, and both answers."""
    base, trained = measures_of(item, "base"), measures_of(item, "trained")
    orders = None
    if "correct" in base:
        was, now = _correctness(base, item.facts.get("base")), _correctness(trained, item.facts.get("trained"))
        why = f"both {was}" if was == now else f"base {was}, trained {now}"
    elif isinstance(item.votes, tuple):
        why = f"judge's votes: trained {sum(item.votes):g}, base {2 - sum(item.votes):g}"
        first, second = ({0.0: "base", 1.0: "trained"}.get(vote, "neither") for vote in item.votes)
        orders = f"Shown the base answer first, the judge preferred {first}. Shown it second, {second}."
    else:
        why = f"no vote: {item.votes or 'not judged'}"
    return _prompt(item.prompt) | {
        "outcome": _outcome(change_in(item)),
        "why": why,
        "orders": orders,
        "kind": "checked" if "correct" in base else "open",
        "answers": [_answer(getattr(item, model), item.facts.get(model)) for model in ("base", "trained")],
    }


def _outcome(change: float | None) -> str:
    if change is None:
        return "unscored"
    if change == 0:
        return "unchanged"
    return "gained" if change > 0 else "lost"


def _correctness(measures: Measures, facts: Facts | None) -> str:
    if measures.get("correct"):
        return "right by false work" if facts and facts.right_by_false_work else "right"
    return "unchecked" if measures.get("unsure") else "wrong"


def _prompt(prompt: Prompt) -> Data:
    return {"prompt": prompt.question, "key": prompt.answer, "domain": prompt.domain}


def _answer(
    completion: Completion, facts: Facts | None, room: int | None = None, shades: np.ndarray | None = None
) -> Data:
    shown, layout = completion.text[:room], layout_of(completion)
    return {
        # In a long text, the answer block would have to be scrolled to.
        "final": layout.answers[0][:SHORTEST_EXCERPT] if "answer" in layout.tags and len(shown) > LONG_TEXT else None,
        **pieces(completion.model_copy(update={"text": shown}), facts, shades),
        "omitted": len(completion.text) - len(shown),
        "remarks": _remarks(facts) if facts else [("cut off", "bad")] * completion.truncated,
    }


def _remarks(facts: Facts) -> list[tuple[str, str]]:
    """The facts in a few words each, with whether they are `good`, `bad` or `plain`."""
    said = []
    if facts.correct is not None:
        wrong = ("answer could not be checked", "plain") if facts.unsure else ("wrong", "bad")
        said.append(("right", "good") if facts.correct else wrong)
    if facts.correct is not None or facts.work != "unchecked":
        said.append((_WORK[facts.work], {"sound": "good", "unchecked": "plain"}.get(facts.work, "bad")))
    faults = {words: getattr(facts, name) for name, words in _FAULTS.items()} | {
        "stray tags": facts.stray_tags,
        "not well formed": not (facts.well_formed or facts.stray_tags or facts.truncated),
        "the judge could not read it": facts.unreadable,
    }
    return said + [(words, "bad") for words, found in faults.items() if found]


def _rows(metrics: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """A table's row for each metric. `bar` places a share's low end, change and high end from 0 to 100."""
    shares = {name: found for name, found in metrics.items() if plots.is_share(name, found)}
    reach = 1.08 * max([0.01, *(abs(found.get(end) or 0) for found in shares.values() for end in ("low", "high"))])
    rows = []
    for name, found in plots.worth_showing(metrics).items():
        scale, unit = (100, "%") if name in shares else (1, "")
        low, change, high = found.get("low"), found["trained"] - found["base"], found.get("high")
        row: Data = {model: f"{scale * found[model]:.1f}{unit}" for model in ("base", "trained")}
        row |= {"label": plots.metric_label(name), "n": found["n"], "change": _signed(scale * change)}
        if low is not None and high is not None:
            row["interval"] = f"{_signed(scale * low)} to {_signed(scale * high)}"
            row["clear"] = low * high > 0
            row["bar"] = name in shares and [round(50 + 50 * each / reach, 1) for each in (low, change, high)]
        rows.append(row)
    return rows


def _signed(value: float) -> str:
    return f"{value:+.1f}".replace("-", "−") if round(value, 1) else "0.0"


def _reward_events(metrics: list[dict[str, Any]]) -> list[tuple[int, str, str | None]]:
    """Each step from which the reward's version, or the reason that an edit was refused, is another."""
    spells = itertools.groupby(metrics, lambda row: (row.get("reward_version", ""), row.get("reward_error")))
    return [(next(rows)["step"], version, error) for (version, error), rows in spells]


def _svg(figure: Figure) -> Markup:
    """The figure as an inline element, in the page's own font and colours."""
    image = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(
            image, format="svg", transparent=True, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    svg = "<svg" + image.getvalue().partition("<svg")[2]
    svg = re.sub(r'(?<=<g) id="[^"]*"|font-family:[^;"]*;?|<style.*?</style>', "", svg)
    return Markup(re.sub("|".join(_THEME), lambda colour: f"var(--{_THEME[colour[0]]})", svg))


def _packed(data: Any) -> str:
    """JSON, gzipped, in base 64: about a third of the size, and nothing in it can end its element."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(errors="replace"), compresslevel=6, mtime=0)).decode()
