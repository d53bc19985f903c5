"""A user's own `check`, rules written for one task, and answers that code cannot settle."""

import json
import re
import shutil
from pathlib import Path

import nbformat
import pytest

from support.data.mix import Mix
from support.errors import UserError
from support.evaluation import heldout, wording
from support.evaluation.grading import grade
from support.evaluation.heldout import Item
from support.facts.layout import tagged
from support.records import Completion, Group, Prompt
from support.reward import examples
from support.reward.incentives import paying_degradations
from support.reward.remote import RemoteScorer
from support.reward.scoring import LocalScorer
from support.reward.setup import check_scorer, example_scorer, local_scorer
from support.reward.versions import LiveRules
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.training.prompts import save_mix
from tests.helpers import COUNTDOWN_CHECK, ROOT, command, serving, smoke
from tests.stand_ins import gemini_reply

PUZZLE = Prompt(prompt="Use 3, 5 and 7 once each to make 8.", extra={"nums": [3, 5, 7], "target": 8})
KEYED = PUZZLE.model_copy(update={"answer": "8"})
OWN_SCORE = """
def score(prompt, text, facts, rating, config):
    solved = f"<answer>{prompt.extra['nums'][0]}*5-7<" in text
    return float(solved), Tiers(format=0, reasoning=0, correctness=0, conciseness=0)
"""


def add(reward_dir, source):
    with (reward_dir / "reward.py").open("a") as file:
        file.write(f"\n{source}\n")
    return reward_dir


def group(prompt, *answers):
    return Group.of(prompt, [tagged("3 * 5 = 15, and 15 - 7 = 8.", answer) for answer in answers])


def verdicts(scorer, prompt, *answers):
    (result,) = scorer.score([group(prompt, *answers)])
    return ["unsure" if score.facts.unsure else score.facts.correct for score in result.scores]


@pytest.mark.parametrize("prompt", [PUZZLE, KEYED])
def test_a_five_line_check_decides_with_or_without_a_key_here_and_through_the_service(reward_dir, prompt):
    local = LocalScorer(LiveRules(add(reward_dir, COUNTDOWN_CHECK)))
    with serving(local) as url:
        for scorer in (RemoteScorer(url), local):
            check_scorer(scorer, [prompt])
            answers = "3*5-7", "3 + 5 = 8", "8", "3*(5-7", "3*5-7</answer><answer>5*3-7"
            assert verdicts(scorer, prompt, *answers) == [True, False, False, False, False]
    right, *wrong = local.score([group(prompt, *answers)])[0].scores
    assert right.reward > 0.5 > 0 > max(each.reward for each in wrong)
    assert {step.label for step in right.steps} == {"sound"}


def test_the_countdown_check_takes_the_four_operations_and_nothing_else(reward_dir):
    scorer = LocalScorer(LiveRules(add(reward_dir, COUNTDOWN_CHECK)))
    wrong = "5//3+7", "3*5-7 # 1", "-7+3*5", "3*5-7.0", "(3)(5)-7", "7/(5-5)", "", "(" * 5000, "3*5-7" + "*1" * 5000
    assert verdicts(scorer, PUZZLE, " (5 * 3) - 7", *wrong) == [True] + [False] * len(wrong)
    powers = Prompt(prompt="Make 39.", extra={"nums": [2, 5, 7], "target": 39})
    assert verdicts(scorer, powers, "2**5+7") == [False]
    thirds = Prompt(prompt="Make 24.", extra={"nums": [3, 3, 8, 8], "target": 24})
    assert verdicts(scorer, thirds, "8/(3-8/3)", "8*3", "8*3/(3-3)") == [True, False, False]
    assert COUNTDOWN_CHECK in "".join(
        cell.source for cell in nbformat.read(ROOT / "notebooks/02_reward_tiers.ipynb", 4).cells
    )


def test_a_check_is_never_blamed_for_our_own_examples(reward_dir):
    scorer = LocalScorer(LiveRules(add(reward_dir, COUNTDOWN_CHECK), prompts=[KEYED]))
    assert (paying_degradations(scorer, [KEYED]), scorer.health().check_failure) == ([], None)


def test_none_leaves_it_to_the_key_or_the_judge(reward_dir, server):
    add(reward_dir, "def check(prompt, answer): return True if answer == 'mine' else None")
    alone, judged = (local_scorer(smoke(reward_dir=reward_dir, judge=judge)) for judge in ("none", "gemini"))
    assert verdicts(alone, KEYED, "mine", "8", "9") == [True, True, False]
    assert verdicts(alone, PUZZLE, "8", "9") == ["unsure"] * 2
    assert verdicts(judged, PUZZLE, "8", "9") == [None, None]
    assert verdicts(judged, PUZZLE, "mine", "9") == [True, "unsure"]


def test_a_check_that_hangs_exits_or_gives_half_marks_costs_only_that_answer(reward_dir):
    bodies = "import os, time", "CHECK_SECONDS = 0.5", "def check(p, a): print(a); return 'yes' in a and eval(a[4:])"
    scorer = LocalScorer(LiveRules(add(reward_dir, "\n".join(bodies))))
    faults = "time.sleep(999)", "9**9**9", "os._exit(1)", "[0] * 10**10", "0.5", "'no'", "input()"
    assert verdicts(scorer, KEYED, *(f"yes {each}" for each in (*faults, "1")), "8") == [*["unsure"] * 7, True, False]
    assert verdicts(scorer, KEYED, "yes undefined") == ["unsure"]
    assert re.match("check raised NameError.*'yes undefined'", scorer.health().check_failure)


def test_a_check_is_versioned_and_reloaded_and_a_typo_in_it_is_refused(reward_dir):
    scorer = LocalScorer(LiveRules(reward_dir, prompts=[KEYED]))
    assert verdicts(scorer, KEYED, "3*5-7", "8") == [False, True]
    add(reward_dir, COUNTDOWN_CHECK)
    assert verdicts(scorer, KEYED, "3*5-7", "8") == [True, False]
    add(reward_dir, "def check(prompt, answer): return answer in prompt.extra['numz']")
    assert verdicts(scorer, KEYED, "3*5-7", "8") == [True, False]
    assert "KeyError: 'numz'" in scorer.health().error
    add(reward_dir, COUNTDOWN_CHECK.replace("target", "targt"))
    assert "is not a column" in scorer.health().error


def test_a_score_written_for_one_task_is_probed_on_that_tasks_prompts(reward_dir, tmp_path):
    add(reward_dir, OWN_SCORE)
    for rules in (LiveRules(reward_dir, prompts=[KEYED]), LiveRules(reward_dir)):
        (result,) = LocalScorer(rules).score([group(KEYED, "3*5-7", "8")])
        assert [score.reward for score in result.scores] == [1, 0]
    assert example_scorer(rules).score([examples.VERIFIABLE])[0].scores[0].reward == 1

    unsuited = LocalScorer(LiveRules(reward_dir))
    for _ in range(2):
        with pytest.raises(UserError, match="KeyError: 'nums'"):
            unsuited.score([examples.VERIFIABLE])
        assert "KeyError" in unsuited.health().error
    assert unsuited.score([group(KEYED, "3*5-7")])[0].scores[0].reward == 1

    (tmp_path / "groups.jsonl").write_text(group(KEYED, "3*5-7").model_dump_json())
    assert (
        json.loads(command("score", tmp_path / "groups.jsonl", "--reward", reward_dir).stdout)["scores"][0]["reward"]
        == 1
    )


def test_rules_that_fail_whatever_the_prompt_are_refused_at_once(reward_dir):
    with pytest.raises(UserError, match="ZeroDivisionError"):
        LiveRules(add(reward_dir, "PENALTIES.append(lambda *_: 1 / 0)"))


def test_an_edit_for_a_task_that_an_idle_service_has_not_seen_is_adopted_when_it_comes(reward_dir):
    scorer = LocalScorer(LiveRules(reward_dir))
    add(reward_dir, OWN_SCORE)
    assert "KeyError" in scorer.health().error
    assert scorer.score([group(KEYED, "8")])[0].scores[0].reward == 0
    assert scorer.health().error is None


def evaluation(tmp_path, pairs, has_check=False, **settings):
    run = RunFolder.open(smoke(run_dir=tmp_path / "run", **settings))
    items = [Item(prompt, *(Completion(text=tagged("I see.", each)) for each in pair)) for prompt, *pair in pairs]
    save_mix(run, Mix(train=[PUZZLE], heldout=[item.prompt for item in items]))
    (run.checkpoints / "1").mkdir(parents=True, exist_ok=True)
    run.note(has_check=has_check)
    found = heldout.evaluate(run, 1, grade(run, items, Clock()))
    return [found["metrics"][name][model] for name in ("correct", "unsure") for model in ("base", "trained")], found


@pytest.mark.parametrize("through_the_service", [False, True])
def test_evaluation_uses_the_check(tmp_path, reward_dir, through_the_service):
    pairs = [(PUZZLE, "3*(5-7", "3*5-7"), (KEYED, "8", "3*5-7")]
    raises_on_bad_syntax = COUNTDOWN_CHECK.replace("SyntaxError, ", "")
    with serving(LocalScorer(LiveRules(add(reward_dir, raises_on_bad_syntax)))) as url:
        where = {"reward_url": url} if through_the_service else {"reward_dir": reward_dir}
        shares, found = evaluation(tmp_path, pairs, True, **where)
    assert (shares, found["unscored"]) == ([0, 1, 0.5, 0], {})
    assert "Could not be checked, so not counted as correct: from 50.0% to 0.0%" in wording.headline(found)


def test_evaluation_keeps_the_check_that_trained_the_run_when_it_is_opened_under_other_rules(tmp_path, reward_dir):
    run = RunFolder.open(smoke(run_dir=tmp_path / "run"))
    version = LiveRules(add(reward_dir, COUNTDOWN_CHECK), run.reward_versions).current()[0].version
    run.record([], {"step": 1, "total_steps": 1, "reward_version": version})
    assert evaluation(tmp_path, [(KEYED, "8", "3*5-7")])[0] == [0, 1, 0, 0]


@pytest.mark.parametrize("damage", [lambda file: file.write_text("PENALTIES.apend(len)"), Path.unlink])
def test_evaluation_outlives_a_broken_edit_as_training_does(tmp_path, reward_dir, capsys, damage):
    run = RunFolder.open(smoke(run_dir=tmp_path / "run", reward_dir=reward_dir))
    version = LiveRules(add(reward_dir, COUNTDOWN_CHECK), run.reward_versions).current()[0].version
    run.record([], {"step": 1, "total_steps": 1, "reward_version": version})
    damage(reward_dir / "reward.py")
    assert evaluation(tmp_path, [(KEYED, "8", "3*5-7")], reward_dir=reward_dir)[0] == [0, 1, 0, 0]
    assert f"The rules that trained the run, version {version}, grade it." in capsys.readouterr().out


def test_grading_again_under_edited_rules_says_so_and_keeps_the_earlier_evaluation(tmp_path, reward_dir, capsys):
    run = RunFolder.open(smoke(run_dir=tmp_path / "run", reward_dir=reward_dir))
    version = LiveRules(reward_dir, run.reward_versions).current()[0].version
    run.record([], {"step": 1, "total_steps": 1, "reward_version": version})
    first = [evaluation(tmp_path, [(KEYED, "8", "3*5-7")], reward_dir=reward_dir)[1] for _ in range(2)][-1]
    assert capsys.readouterr().out == ""
    evaluation(tmp_path, [(KEYED, "8", "3*5-7")], reward_dir=add(reward_dir, COUNTDOWN_CHECK))
    assert re.search(rf"Training ended with {version}.*\n.*are kept in", capsys.readouterr().out)
    assert [json.loads(file.read_text()) for file in (run.path / "earlier_evaluations").iterdir()] == [first]


def test_rules_may_start_a_program_that_prints(reward_dir, tmp_path):
    add(reward_dir, "import os\nos.system('echo loaded')\nPENALTIES.append(lambda *_: os.write(1, b'x') * 0)")
    (tmp_path / "groups.jsonl").write_text(examples.VERIFIABLE.model_dump_json())
    done = command("score", tmp_path / "groups.jsonl", "--reward", reward_dir)
    assert (json.loads(done.stdout)["scores"][0]["reward"], "loaded" in done.stderr) == (1, True)


VAGUE = Prompt(prompt="Solve the tower.", answer="x + 1"), "9^{9^{9^{9}}} + x"


def test_the_judge_decides_what_code_cannot_and_without_one_it_is_counted(tmp_path, server):
    prompt, vague = VAGUE
    assert verdicts(local_scorer(smoke()), prompt, vague, "x + 1") == ["unsure", True]
    assert evaluation(tmp_path / "alone", [(prompt, vague, vague)])[0] == [0, 0, 1, 1]

    server.script.append(gemini_reply('{"matches": {"a1": true}}'))
    assert verdicts(local_scorer(smoke(judge="gemini")), prompt, vague, "x + 1", "x + 2") == [True, True, False]
    assert server.requests[0]["task"]["answers"] == {"a1": vague}
    server.script.append(gemini_reply('{"matches": {"a1": false}}'))
    assert evaluation(tmp_path / "judged", [(prompt, vague, "x + 1")], eval_judge="gemini")[0] == [0, 1, 0, 0]

    server.script.append(gemini_reply("", "SAFETY"))
    assert verdicts(local_scorer(smoke(judge="gemini")), prompt, vague) == ["unsure"]


def test_the_examples_are_scored_when_the_shipped_rules_are_the_edited_ones(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "params/reward", tmp_path / "params/reward")
    monkeypatch.setattr("support.reward.setup.shipped_folder", lambda: tmp_path)
    puzzle = Prompt(prompt="Make 8.", answer="8", extra={"nums": [3, 5], "target": 8})
    shipped = (folder / "reward.py").read_text()

    (folder / "reward.py").write_text(shipped + COUNTDOWN_CHECK)
    assert example_scorer(LiveRules(folder, prompts=[puzzle])).score([examples.VERIFIABLE])[0].scores[0].reward == 1

    (folder / "reward.py").write_text(shipped + "PENALTIES.append(lambda prompt, *_: 0 * prompt.extra['target'])")
    with pytest.raises(UserError, match="name it in reward_dir"):
        example_scorer(LiveRules(folder, prompts=[puzzle]))
