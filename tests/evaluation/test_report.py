import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from markupsafe import Markup

from support.evaluation import plots, report
from support.evaluation.audit import Example
from support.evaluation.heldout import Item
from support.evaluation.plots import metrics_table, shaded_tokens
from support.evaluation.report import Explainer, pieces, write_report
from support.facts.layout import tagged
from support.facts.reading import read_completion
from support.records import Completion, Group, LoggedGroup, Prompt, Result, ValidationResult
from support.reward.examples import BAKERY, HONEST, PENS, WORKED
from support.reward.rules import Rules, read_sources
from support.reward.versions import archive_version
from tests.helpers import ROOT, scores
from tests.long_run import MARKUP, PENALTY, data_of, evaluated, log_step
from tests.test_step_credit import LINES, RIGHT, SLIP, STORY, WRONG_START

OBVIOUS = Completion(text=HONEST.text.replace("She has", "Obviously"))
FALSE_WORK = Completion(text=tagged("🖊️ Add.\n7 + 2 = 10.\n9 * 2 = 18.", "18"))
GAINED = Item(PENS, WORKED["wrong"], HONEST)


def rules_with(lines="", folder="params/reward"):
    sources = read_sources(ROOT / folder)
    return Rules(sources | {"reward.py": sources["reward.py"] + lines})


def scored(rules, *completions):
    found = [rules.score(PENS, c.text, read_completion(PENS, c).facts, None, rules.config()) for c in completions]
    return Group.of(PENS, list(completions)), Result(version=rules.version, scores=found)


def words_of(page):
    return Markup(re.sub(r"<(script|style).*?</\1>", "", page.read_text(), flags=re.DOTALL)).striptags()


@pytest.fixture
def run(tmp_path):
    return evaluated(tmp_path, [GAINED], reward_profile="")[0]


@pytest.mark.parametrize("folder", ["params/reward", "tests/released/07468ae"])
def test_a_penalty_is_recorded_and_called_once(folder):
    rules = rules_with(f"{PENALTY}calls = []\nPENALTIES.append(lambda *_: calls.append(1) or 0)\n", folder)
    plain, penalised = scored(rules, HONEST, OBVIOUS)[1].scores
    assert (plain.penalties, penalised.penalties) == ({}, {"0.3 if 'Obviously' in text else 0": 0.3})
    assert penalised.reward == pytest.approx(scored(rules_with("", folder), OBVIOUS)[1].scores[0].reward - 0.3)
    assert rules._score.__globals__["calls"] == [1, 1]


@pytest.mark.parametrize(
    ("entries", "taken"),
    [
        ("flat, functools.partial(flat), Heavy()", {"flat": 0.125, "flat (2)": 0.125, "Heavy": 0.25}),
        ("lambda *_: 0.1, lambda p, t, f: f.correct / 4", {"0.1": 0.1, "f.correct / 4": 0.25}),
        ("(lambda n: lambda *_: n / 10)(1)", {"n / 10": 0.1}),
        ("lambda *_: (\n  0.1\n  * 2), lambda *_: numpy.False_", {"0.1 * 2": 0.2}),
        ("eval('lambda *_: -0.0'), eval('lambda *_: 0.5')", {"<lambda>": 0, "<lambda> (2)": 0.5}),
    ],
)
def test_penalties_of_every_kind_get_names_of_their_own(entries, taken):
    kinds = "import functools, numpy\ndef flat(*_): return 0.125\nclass Heavy:\n  def __call__(self, *_): return 0.25\n"
    score = scored(rules_with(f"{kinds}PENALTIES += [{entries}]\n"), HONEST)[1].scores[0]
    assert score.penalties == {name: amount for name, amount in taken.items() if amount}
    assert score.reward == pytest.approx(1 - sum(taken.values()))


@pytest.mark.parametrize(
    ("setup", "reward"),
    [
        ("del PENALTIES", "0.5"),
        ("PENALTIES = {'long': 0.5}", "PENALTIES['long']"),
        ("PENALTIES = [('long', 0.5)]", "PENALTIES[0][1]"),
        ("PENALTIES = [lambda: 'a word']", "0.5 * (PENALTIES[0]() == 'a word')"),
        ("def f(): ...\nf.weight = 0.5\nPENALTIES = [f]", "PENALTIES[0].weight * (f in PENALTIES)"),
    ],
)
def test_rules_that_use_the_list_in_their_own_way_still_work(setup, reward):
    tiers = "Tiers(format=0, reasoning=0, correctness=0, conciseness=0)"
    score = scored(rules_with(f"{setup}\ndef score(*_): return {reward}, {tiers}\n"), HONEST)[1].scores[0]
    assert (score.reward, score.penalties) == (0.5, {})


def test_threads_do_not_see_each_others_penalties():
    meet = "import threading\nboth = threading.Barrier(2)\nPENALTIES.append(lambda *_: 0 * both.wait(30))\n"
    rules = rules_with(meet + PENALTY + "PENALTIES.append(lambda *_: 0 * both.wait(30))\n")
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda each: scored(rules, each)[1].scores[0].penalties, [HONEST, OBVIOUS])
    assert [[*each.values()] for each in found] == [[], [0.3]]


@pytest.mark.parametrize("has_config", [True, False])
def test_a_reward_that_its_tiers_do_not_give_says_why(run, has_config):
    rules = rules_with(PENALTY)
    archive_version(run.reward_versions, rules.sources)
    if not has_config:
        shutil.rmtree(run.reward_versions)
    looping = Completion(text=HONEST.text.replace("She has", "I add them up. " * 12 + "She has"))
    group, result = scored(rules, HONEST, OBVIOUS, OBVIOUS, WORKED["cut off"], looping)
    result.scores[2] = result.scores[2].model_copy(update={"penalties": {}})  # As an earlier release logged it.
    terms = Explainer(run).terms(LoggedGroup(**dict(group), **dict(result), step=1))
    assert all(term.reason == "Tiers, weighted" for term in terms[0])
    assert (terms[1][-1].reason, terms[1][-1].amount) == ("Penalty: 0.3 if 'Obviously' in text else 0", -0.3)
    assert "does not name" in terms[2][-1].reason and terms[2][-1].amount == pytest.approx(-0.3)
    assert terms[3][-1].reason.startswith("Disqualified (cut off)")
    if has_config:
        assert terms[4][-1].reason == "A loop scores at most 0"
        totals = [sum(term.amount for term in each) for each in terms]
        assert totals == pytest.approx([score.reward for score in result.scores])


def test_the_false_step_is_cut_out_of_the_text():
    cut = pieces(FALSE_WORK, read_completion(PENS, FALSE_WORK).facts)["pieces"]
    assert (cut[1::2], "".join(cut)) == (["7 + 2 = 10."], FALSE_WORK.text)


def test_a_sample_keeps_dropped_groups_examples_and_true_totals(run, monkeypatch):
    monkeypatch.setattr(report, "SAMPLE_CHARS", 3000)
    rules = rules_with()
    wrong_and_false = Completion(text=tagged("7 + 2 = 10.", "10"))
    invented = Completion(text=tagged("13 + 5 = 18", "18"))
    odd = {7: FALSE_WORK, 9: wrong_and_false, 13: invented}
    for step in range(1, 101):
        dropped = Group.of(PENS, ["long " * 100]), Result(version="v", dropped="blocked")
        log_step(run, step, [dropped if step % 6 == 0 else scored(rules, odd.get(step, HONEST))])
    example = Example(list(run.rollouts())[52], 0)
    excerpt = report.excerpt_of(run, [example])
    steps = {name: [g["step"] for g in excerpt.groups if name in g["filters"]] for name in report.FILTERS}
    assert steps["dropped"] == list(range(6, 101, 6))
    assert steps["false"] == [7, 13]
    assert {1, 53, 100} <= set(steps["all"]) and len(steps["all"]) < 30
    assert excerpt.line_of(example) == 53
    assert (excerpt.totals["all"], excerpt.totals["wrong"], excerpt.dropped) == (100, 1, {"blocked": 16})
    assert {g["answers"][0]["omitted"] for g in excerpt.groups if g["dropped"]} == {300}


def test_held_out_prompts_say_what_changed(run):
    essay = Item(BAKERY, Completion(text="Night"), Completion(text="Moon"))
    items = [GAINED, Item(PENS, HONEST, WORKED["wrong"]), Item(PENS, HONEST, HONEST)]
    items += [replace(essay, votes=votes) for votes in ((1, 0.5), (1, 0), "blocked")]
    entries = data_of(write_report(run, items).read_text())["heldout"]
    assert [(each["outcome"], each["why"]) for each in entries] == [
        ("gained", "base wrong, trained right"),
        ("lost", "base right, trained wrong"),
        ("unchanged", "both right"),
        ("gained", "judge's votes: trained 1.5, base 0.5"),
        ("unchanged", "judge's votes: trained 1, base 1"),
        ("unscored", "no vote: blocked"),
    ]


def test_the_page_names_what_it_shows(run):
    for step in (1, 2):
        log_step(run, step, [scored(rules_with(), HONEST)], non_finite=1, outage_seconds=90)
    earlier = [{"until_step": 1, "settings": {"beta": 0.5}}]
    run.note(settings=run.manifest["settings"] | {"beta": 0.125}, earlier_settings=earlier)
    run.write_validations([ValidationResult(step=5, gain=0.1, n=9, seconds=1)])
    evaluation = json.loads((run.path / "evaluation.json").read_text()) | {"judge": "a-judge"}
    found = {"base": 0.25, "trained": 0.5, "n": 4, "low": -0.1, "high": 0.6}
    evaluation["metrics"] |= {"pass@4": found, "some_new_figure": found | {"base": 30, "low": None, "high": None}}
    (run.path / "evaluation.json").write_text(json.dumps(evaluation))
    words = words_of(write_report(run, [GAINED]))
    for wanted in (
        "95% interval of the change",
        "Correct in at least one of 4 tries25.0%50.0%+25.0−10.0 to +60.0",
        "Some new figure30.00.5−29.5none",
        f"From step 1: reward version {rules_with().version}",
        "2 updates skipped",
        "3 minutes spent waiting for the judge",
        "The evaluation's judge: a-judge",
        "Up to step 1: beta was 0.5",
        "beta0.125",
        "evaluated: step 5",
    ):
        assert wanted in words
    assert "change, 95% low" in metrics_table({"all": evaluation["metrics"]})
    labels = plots.before_and_after(evaluation["metrics"]).axes[0].get_yticklabels()
    assert labels[-1].get_text() == "Correct in at least one of 4 tries"


def test_a_run_with_no_steps_and_no_answers_still_has_a_report(tmp_path):
    words = words_of(write_report(*evaluated(tmp_path, [])))
    assert "No held-out answer was scored" in words and "No training step was logged" in words


def test_the_moving_mean_does_not_show_a_collapse_before_it_happens():
    metrics = [{"step": step, "reward": 1 if step < 500 else -2, "reward_version": "v"} for step in range(1, 626)]
    for figure in (plots.training_curves(metrics), plots.separate_curves(metrics)["Reward"]):
        steps, mean = figure.axes[0].lines[1].get_data()
        assert set(mean[steps < 500]) == {1}
        assert set(mean[steps >= 520]) == {-2}


def test_model_text_stays_text_in_the_report_and_the_notebooks(tmp_path):
    prompt = Prompt(prompt=MARKUP, answer=MARKUP, domain=MARKUP)
    run, items = evaluated(tmp_path, [Item(prompt, Completion(text=MARKUP), Completion(text=MARKUP))])
    group = Group.of(prompt, [MARKUP])
    log_step(run, 1, [(group, Result(version=MARKUP, dropped=MARKUP))], reward_error=MARKUP)
    run.note(settings=run.manifest["settings"] | {"question": MARKUP, "prompt_columns": {MARKUP: MARKUP}})
    page = write_report(run, items).read_text()
    shaded = shaded_tokens(group, scores(prompt, MARKUP), [[(0, len(MARKUP))]], [np.ones(1)]).data
    assert "<img src=x" not in page + shaded
    assert page.count("</script>") == 2
    assert not re.search(r'(?:src|href)="(?!#)', page)
    assert data_of(page)["groups"][0]["answers"][0]["pieces"] == [MARKUP]


@pytest.mark.parametrize("ties", [0.5, 1.0])
def test_the_report_says_when_the_judge_tells_nothing_apart(run, ties):
    for step in (1, 2):
        log_step(run, step, [scored(rules_with(), HONEST, OBVIOUS)], judge_ties=ties, judged_groups=8)
    assert ("the same scores in 16 of the last 16 groups" in words_of(write_report(run, [GAINED]))) == (ties == 1)


def test_text_after_the_answer_is_named_as_the_cause(run):
    rules = rules_with()
    archive_version(run.reward_versions, rules.sources)
    group, result = scored(rules, Completion(text=f"{HONEST.text} Bye."))
    ((_, cause),) = Explainer(run).terms(LoggedGroup(**dict(group), **dict(result), step=1))
    assert (cause.reason, cause.amount) == ("Text after the answer", pytest.approx(-0.1))


def test_the_progress_bar_tells_of_each_refused_edit_and_kind_of_failure_once(run, capsys):
    with plots.ProgressBar(run) as bar:
        for step, error in enumerate([None, "First typo.", "First typo.", "Second typo."], 1):
            failure = f"check raised KeyError on answer {step}"
            bar.update({"step": step, "total_steps": 4, "seconds": 1, "reward_error": error, "check_failure": failure})
    shown = capsys.readouterr().out
    assert re.findall(r"was not adopted\. (\w+)", shown) == ["First", "Second"]
    assert re.findall(r"Your check raised KeyError on answer (\d)", shown) == ["1"]


def test_under_step_credit_each_line_has_its_advantage(tmp_path):
    run = evaluated(tmp_path, [GAINED], reward_profile="", credit="step")[0]
    texts = [RIGHT, SLIP, WRONG_START]
    logged = LoggedGroup(**dict(Group.of(STORY, texts)), version="v", scores=scores(STORY, *texts), step=1)
    shown = report._group(1, logged, Explainer(run), None)["answers"][1]
    shaded = [pair for pair in zip(shown["pieces"], shown["shades"], strict=True) if pair[0]]
    assert "".join(shown["pieces"]) == SLIP
    assert shaded[:3] == [(f"<reasoning>{LINES[0]}", 0.5), ("\nAnn loses 6 pens. ", -1), ("8 - 6 = 3", -1)]
    assert [value for _, value in shaded[3:]] == [0]
