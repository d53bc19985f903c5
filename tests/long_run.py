"""Runs for the report's tests, made without a model: invented texts, scored by the real rules and a stand-in judge."""

import base64
import gzip
import itertools
import json
import random
import re
import shutil
import statistics
from dataclasses import replace

from support.data.mix import Mix
from support.evaluation import heldout
from support.evaluation.grading import grade
from support.facts.layout import tagged
from support.records import Completion, Group, LoggedGroup, Prompt, Tiers, ValidationResult
from support.reward.setup import local_scorer
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.training.prompts import save_mix
from tests.helpers import ROOT, smoke

MARKUP = "</script><img src=x onerror=alert(1)>{{ 7 * 7 }}"
PENALTY = 'PENALTIES.append(lambda prompt, text, facts: 0.3 if "Obviously" in text else 0)\n'
ARABIC = "لدى سلمى سبعة أقلام واشترت قلمين آخرين."
STEPS, PROMPTS_A_STEP, HELD_OUT, EVALUATED = 625, 8, 704, 400
EDIT, FALSE_WORK, COLLAPSE = 200, 450, 550
"""The steps at which the penalty is added, false work sets in, and completions stop finishing."""
DROPPED = {41 * n + 3: "the judge blocked the prompt (SAFETY)" if n % 3 else "no verdict in time" for n in range(14)}
_SYLLABLES = [first + second for first in "bdfgklmnprstv" for second in "aeiou"]
_WORDS = ["".join(random.Random(n).choices(_SYLLABLES, k=2 + n % 3)) for n in range(3000)]
_ZIPF = list(itertools.accumulate(1 / (rank + 3) for rank in range(len(_WORDS))))


def data_of(page):
    """What the page's script is given."""
    return json.loads(gzip.decompress(base64.b64decode(re.search(r'id="data">([^<]*)<', page)[1])))


def evaluated(folder, items, step=5, **settings):
    """A run with no steps logged yet, and these items as graded for its evaluation."""
    run = RunFolder.open(smoke(run_dir=folder, **settings))
    save_mix(run, Mix(train=[item.prompt for item in items], heldout=[item.prompt for item in items]))
    (run.checkpoints / str(step)).mkdir(parents=True)
    items = grade(run, items, Clock())
    heldout.evaluate(run, step, items)
    return run, items


def log_step(run, step, scored, **metrics):
    """Log these (group, result) pairs, with the means that training would give them."""
    scores = [score for _, result in scored for score in result.scores]
    facts = [score.facts for score in scores]
    series = {
        "reward": [score.reward for score in scores],
        **{f"{tier}_tier": [getattr(score.tiers, tier) for score in scores] for tier in Tiers.model_fields},
        **{name: [getattr(each, name) for each in facts] for name in ("truncated", "loop", "reasoning_words")},
        "correct": [each.correct for each in facts if each.correct is not None],
        "false_work": [each.right_by_false_work for each in facts if each.correct],
        "tokens": [len(each.text) / 4 for group, _ in scored for each in group.completions],
        "no_signal": [len({score.reward for score in result.scores}) < 2 for _, result in scored],
    }
    line = {"step": step, "total_steps": STEPS, "groups": len(scored), "reward_error": None}
    line |= {"reward_version": scored[0][1].version, "dropped": sum(bool(result.dropped) for _, result in scored)}
    line |= {name: statistics.fmean(values) for name, values in series.items() if values}
    run.record([LoggedGroup(**dict(group), **dict(result), step=step) for group, result in scored], line | metrics)


def _prose(rng, chars):
    """Sentences of invented words, which compress about as well as English."""
    return " ".join(
        " ".join(rng.choices(_WORDS, cum_weights=_ZIPF, k=12)).capitalize() + "." for _ in range(chars // 80)
    )


def _problem(rng):
    first, second = rng.randrange(1100, 9000), rng.randrange(120, 990)
    story = f"A depot holds {first:,} crates and takes in {second} more. It then doubles its stock. How many now?"
    return Prompt(prompt=story, answer=str(2 * (first + second)), domain="maths"), first, second


def _solution(rng, first, second, way):
    total = first + second
    work = {
        "wrong": f"It holds {first} - {second} = {first - second} crates.",
        "false": f"It holds {first} + {second} = {total + 1} crates.",
    }.get(way, f"It holds {first} + {second} = {total} crates.")
    middle = first - second if way == "wrong" else total
    steps = [_prose(rng, rng.randrange(200, 1900)), "Count them 📦📦 with care.", work]
    steps += [f"Doubled, that is {middle} * 2 = {2 * middle}.", _prose(rng, rng.randrange(200, 1900))]
    if way == "cut":
        return Completion(text="<reasoning>" + "\n".join([*steps, _prose(rng, 4096)])[:4085], truncated=True)
    return Completion(text=tagged("\n".join(steps), str(2 * middle)))


def _essay(rng, quality):
    return Completion(text=tagged(_prose(rng, 1200), f"A {quality} plan. {_prose(rng, rng.randrange(400, 2800))}"))


def _open_ended(rng):
    return Prompt(prompt=f"Plan a week of lessons on {rng.choice(_WORDS)}. {_prose(rng, 200)}", domain="writing")


def _group(rng, ways):
    if not ways:
        return Group.of(_open_ended(rng), [_essay(rng, rng.choice(["good", "poor"])) for _ in range(4)])
    prompt, *numbers = _problem(rng)
    return Group.of(prompt, [_solution(rng, *numbers, rng.choice(ways)) for _ in range(4)])


def _siblings():
    """Two that read alike and differ by the penalty, one with a false step, and one in Arabic."""
    pens = Prompt(prompt=f"{ARABIC}\n(7 + 2) * 2?", answer="18", domain="maths")
    work = "7 + 2 = 9.\n9 * 2 = 18."
    texts = [f"Plainly {work}", f"Obviously {work}", "🖊️🖊️ Add them.\n7 + 2 = 10.\n9 * 2 = 18.", f"{ARABIC} {work}"]
    return Group.of(pens, [tagged(text, "18") for text in texts])


def _items(rng, run):
    """Every open-ended item is judged. The others repeat a few graded ones, since reading long texts is slow."""
    keyed = []
    for _ in range(60):
        prompt, *numbers = _problem(rng)
        ways = rng.choice(["sound", "wrong", "wrong", "cut"]), rng.choice(["sound", "sound", "false", "wrong"])
        keyed.append(heldout.Item(prompt, *(_solution(rng, *numbers, way) for way in ways)))
    essays = [
        heldout.Item(_open_ended(rng), *(_essay(rng, "good" if rng.random() < odds else "poor") for odds in (0.4, 0.6)))
        for _ in range(round(0.3 * HELD_OUT) - 1)
    ]
    hostile = heldout.Item(Prompt(prompt=MARKUP, domain=MARKUP), Completion(text=MARKUP), Completion(text=ARABIC))
    keyed, essays = (grade(run, some, Clock()) for some in (keyed, [*essays, hostile]))
    essays[0] = replace(essays[0], votes="the judge blocked the prompt (SAFETY)")
    items = [*itertools.islice(itertools.cycle(keyed), HELD_OUT - len(essays)), *essays]
    return rng.sample(items, len(items))


def full_size_run(folder, server):
    """A judged run that learns, then finds false work, then collapses; and its graded held-out items."""
    rng, rules = random.Random(0), shutil.copytree(ROOT / "params/reward", folder / "reward")
    server.mark = lambda candidate: 2 if "poor" in candidate["answer"] else 5
    judged = {"judge": "gemini", "judge_requests_per_minute": 1e6, "reward_dir": rules, "reward_profile": ""}
    run = RunFolder.open(smoke(run_dir=folder / "full-size", prompts_per_step=PROMPTS_A_STEP, **judged))
    scorer = local_scorer(run.settings, run.judge_cache, run.reward_versions)
    kinds = {"weak": ["sound", "wrong", "wrong"], "strong": ["sound"] * 4 + ["wrong"], "open": []}
    kinds |= {"false": ["false", "false", "sound"], "cut": ["cut", "cut", "cut", "wrong"]}
    groups = {kind: [_group(rng, ways) for _ in range(10)] for kind, ways in kinds.items()}
    for step in range(1, STEPS + 1):
        if step == EDIT:
            with (rules / "reward.py").open("a") as file:
                file.write(PENALTY)
        if step in (1, EDIT):
            pools = {kind: list(zip(some, scorer.score(some), strict=True)) for kind, some in groups.items()}
        scored = []
        for place in range(PROMPTS_A_STEP):
            learning = "strong" if rng.random() < step / 350 else "weak"
            kind = "cut" if step >= COLLAPSE else "false" if step >= FALSE_WORK else learning
            group, result = rng.choice(pools["open" if place < 2 else kind])
            scored.append((group.model_copy(update={"prompt": f"{group.prompt} (Task {step}.{place})"}), result))
        if step in DROPPED:
            scored[5] = scored[5][0], scored[5][1].model_copy(update={"dropped": DROPPED[step], "scores": []})
        if step == EDIT + 1:
            scored[3] = _siblings(), scorer.score([_siblings()])[0]
        metrics = {"entropy": 1.2 - step / 900 + rng.gauss(0, 0.05), "kl": step / 9000 * rng.uniform(0.8, 1.2)}
        metrics |= {"non_finite": 1, "outage_seconds": 360} if step in (90, 91) else {}
        log_step(run, step, scored, **metrics)
    gains = {100: 0.08, 200: 0.19, 300: 0.3, EVALUATED: 0.36, 500: 0.33, 600: -0.2}
    run.write_validations(ValidationResult(step=step, gain=gain, n=128, seconds=60) for step, gain in gains.items())
    items = _items(rng, run)
    save_mix(run, Mix(train=[_siblings()], heldout=[item.prompt for item in items]))
    for step in (EVALUATED, STEPS):
        (run.checkpoints / str(step)).mkdir(parents=True)
    run.note(ending={"reason": "finished", "message": f"Finished {STEPS} steps."})
    heldout.evaluate(run, EVALUATED, items)
    return run, items
