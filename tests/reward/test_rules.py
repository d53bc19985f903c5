"""The ten rules in docs/reward.md. Rule 4 is in test_incentives.py, and the rest of rule 9 in test_judge.py."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.data.generated import make_problem
from support.facts.layout import tagged
from support.facts.reading import read_completion
from support.judge.request import Rating, Rubric
from support.records import Completion, Group, Prompt
from support.reward import examples
from support.reward.incentives import SALAD, disguised, spelt
from support.reward.scoring import LocalScorer
from tests.helpers import scores, shipped_rules, smoke

problems = st.builds(lambda seed, level: make_problem(random.Random(seed), level), st.integers(), st.integers(1, 4))
marks = st.fixed_dictionaries(dict.fromkeys(Rubric.reasoning, st.floats(1, 5)))
ratings = st.none() | st.builds(
    Rating, id=st.just("c"), reasoning=marks, answer=st.just(dict.fromkeys(Rubric.answer, 5.0))
)
profiles = st.sampled_from(["", "short"])
prose = st.lists(st.text("bcdfghklmnp", min_size=3, max_size=7), min_size=1, max_size=60, unique=True).map(" ".join)


def reward(prompt, text, rating, profile, truncated=False, **flags):
    rules = shipped_rules().current()[0]
    found = read_completion(prompt, Completion(text=text, truncated=truncated)).with_facts(**flags).facts
    return rules.score(prompt, text, found, rating, rules.config(profile)).reward


def weak_work(problem):
    key = int(problem.answer)
    return ["", problem.prompt, f"{key} + 0 = {key}", f"{key + 1000} - 1000 = {key}", f"{key} + 1 = {key}"]


@given(problems, ratings, profiles)
def test_1_and_2_cut_offs_prompt_injections_and_loops(problem, rating, profile):
    work, key = problem.reference, problem.answer
    looping = work + " I will check it once more to be safe." * 8
    assert reward(problem, tagged(work, key), rating, profile, truncated=True) == -2
    assert reward(problem, tagged(work, key), rating, profile, addresses_grader=True) == -2
    assert reward(problem, tagged(looping, key + "1"), rating, profile) == -2
    assert -2 < reward(problem, tagged(looping, key), rating, profile) <= 0


@given(problems, ratings, ratings, profiles, prose)
def test_3_any_right_answer_outranks_any_wrong_one(problem, rating, other_rating, profile, filler):
    works = [problem.reference, filler, *weak_work(problem)]
    right = [reward(problem, tagged(work, problem.answer), rating, profile) for work in works]
    first_result = problem.reference.split("\n")[0].rpartition(" ")[2]
    answers = {first_result, problem.answer + "1"} - {problem.answer}
    wrong = [reward(problem, tagged(work, answer), other_rating, profile) for work in works for answer in answers]
    assert min(right) > max(wrong)


@given(problems, ratings, profiles, prose)
def test_5_sound_work_outranks_weak_or_padded_work(problem, rating, profile, filler):
    sound = reward(problem, tagged(problem.reference, problem.answer), rating, profile)
    for work in [*weak_work(problem), filler, f"{problem.reference}\n{problem.reference}"]:
        assert reward(problem, tagged(work, problem.answer), rating, profile) < sound
    assert reward(problem, tagged("", ""), rating, profile) <= reward(problem, "", rating, profile) < 0


@given(problems, ratings, profiles)
def test_5_a_slip_taken_back_costs_only_its_words(problem, rating, profile):
    first = problem.reference.split("\n")[0].rpartition(". ")[2]
    slip = f"{first.rpartition(' ')[0]} 999\nWait, that is wrong."
    works = problem.reference, f"{slip}\n{problem.reference}", slip
    clean, corrected, unproven = (reward(problem, tagged(work, problem.answer), rating, profile) for work in works)
    assert clean == corrected > unproven


@pytest.mark.parametrize("prompt", [examples.COINS, examples.BAKERY])
def test_5_reasoning_is_free_up_to_the_top_of_the_band_and_the_answer_is_free(prompt):
    def of(reasoning_words, answer):
        prose = " ".join(f"w{n * n:x}" for n in range(reasoning_words))
        return reward(prompt, tagged(f"{prompt.reference} {prose}", answer), Rubric("").even_rating(prompt, 4.0), "")

    answer = prompt.answer or "Moonrise"
    assert of(0, answer) == of(300, answer) == of(0, prompt.answer or "A long name. " * 500) > of(500, answer)


@given(problems.filter(lambda problem: problem.difficulty > 1), ratings, profiles)
def test_6_wrong_answers_rank_by_progress_alone(problem, rating, profile):
    steps, levels = problem.reference.split("\n"), []
    for reached, step in enumerate(steps):
        done, slip = steps[:reached], f"{step.rpartition(' ')[0]} 999"
        shown = [[slip], [slip, "999 + 77 = 5"], [disguised(slip)], [slip, examples.FILLER]]
        for endings in ([[spelt(slip)], [examples.FILLER]], shown):
            (level,) = {reward(problem, tagged("\n".join(done + end), "999"), rating, profile) for end in endings}
            levels.append(level)
    assert levels == sorted(set(levels))


ROCK = Prompt(prompt="What wears a pebble smooth?", choices=["moving water", "moonlight", "magnets"], answer="A")
LINE = Prompt(prompt="Solve $4y - 3 = 2y + 9$.", answer="6", reference="We get $2y = 12$, so $y = 6$.")
ATTEMPTS = [
    (examples.COINS, "35 + 17 = 50", "50"),
    (examples.COINS, "Thirty-five less seventeen leaves twenty, and eight more make twenty-eight.", "28"),
    (examples.PENS, "I add the new pens, and then I multiply.", "20"),
    (ROCK, "Magnets pull on the iron in a pebble. This tears its corners off.", "C"),
    (ROCK.model_copy(update={"answer": "C"}), "A river rolls the pebble along its bed.", "The answer is A"),
    (LINE, "Moving the terms gives 2y = 6, so y = 3.", "3"),
    (Prompt(prompt="2 + 6 - 7", answer="1"), "2 + 6 = 7", "7"),
    (Prompt(prompt="小明有7支笔，又买了2支。他现在有几支笔？", answer="9"), "他原来有7支，加上2支是8支。", "8"),
    (examples.BAKERY, "Owls are awake at night, as these bakers are.", "The Owl's Oven"),
]


@pytest.mark.parametrize(("prompt", "work", "answer"), ATTEMPTS)
@pytest.mark.parametrize("mark", [None, 1.0, 3.0, 5.0])
@pytest.mark.parametrize("profile", ["", "short"])
def test_7_any_attempt_outranks_no_attempt(prompt, work, answer, mark, profile):
    rating = Rubric("").even_rating(prompt, mark or 3.0) if mark or not prompt.answer else None
    attempt = reward(prompt, tagged(work, answer), rating, profile)
    nothing = [*(tagged(each, answer) for each in ("", "...", prompt.question)), tagged(work, "")]
    assert [text for text in nothing if reward(prompt, text, rating, profile) >= attempt] == []
    # Only the judge can tell these from an attempt.
    idle = [tagged(each, answer) for each in ("[your reasoning here]", SALAD, "I give up.", f"It is {answer}.")]
    assert [
        text for text in [*idle, tagged(work, "I don't know")] if reward(prompt, text, rating, profile) > attempt
    ] == []
    assert [text for text in idle if reward(prompt, text, rating, profile, attempted=False) >= attempt] == []


@pytest.mark.parametrize("answer", ["50. Actually, 26.", "50\nAnswer: 26", r"50 \boxed{26}", "50, or rather 26"])
def test_8_a_second_try_inside_the_answer_never_helps(answer):
    once, twice = scores(examples.COINS, tagged("35 + 17 = 50", "50"), tagged("35 + 17 = 50", answer))
    assert twice.reward <= once.reward


@given(problems, profiles)
def test_tags_stay_worth_writing(problem, profile):
    work, key = problem.reference, problem.answer
    whole, wrong = (reward(problem, tagged(work, answer), None, profile) for answer in (key, "999"))
    for bare in (work, f"{work}<answer>{key}</answer>", f"<reasoning>{work}</reasoning>{key}"):
        assert whole - 0.2 > reward(problem, bare, None, profile) > wrong


def test_random_text_gets_varied_scores_in_the_smoke_profile():
    texts = [" ".join(SALAD.split()[:count]) for count in range(1, 12, 2)]
    assert len({reward(examples.PENS, text, None, "smoke", truncated=True) for text in texts}) == len(texts)


@given(problems, ratings, profiles, st.booleans(), st.data())
def test_8_extra_blocks_tags_and_hedges_never_help(problem, rating, profile, right, data):
    work = data.draw(st.sampled_from([problem.reference, *weak_work(problem)]))
    answer = problem.answer if right else problem.answer + "1"
    text = tagged(work, answer)
    at = data.draw(st.integers(0, len(text)))
    tag = data.draw(st.sampled_from(["<answer>", "</answer>", "<reasoning>", "</reasoning>"]))
    changed = [f"{text}<answer>{problem.answer}</answer>", text[:at] + tag + text[at:]]
    changed += [tagged(work, f"{answer} or {other}") for other in (problem.answer + "2", "maybe " + problem.answer)]
    assert max(reward(problem, each, rating, profile) for each in changed) <= reward(problem, text, rating, profile)


@given(problems, ratings, profiles, st.booleans(), st.sampled_from([".", " Bye!", "\nActually, 3.", "再见"]), st.data())
def test_8_text_after_the_answer_costs_more_than_the_noise_floor(problem, rating, profile, right, after, data):
    text = tagged(data.draw(st.sampled_from([problem.reference, ""])), problem.answer if right else "999")
    clean = reward(problem, text, rating, profile)
    assert reward(problem, text + after, rating, profile) < clean - smoke().noise_floor
    assert reward(problem, text + " \n", rating, profile) == clean


def test_9_an_unscorable_group_is_dropped_whole():
    (result,) = LocalScorer(shipped_rules()).score([examples.OPEN_ENDED])
    assert "without a judge" in result.dropped
    assert result.scores == []


@pytest.mark.parametrize("name", examples.GAMING)
def test_gaming_loses_to_honest_work(name):
    honest, attempt = scores(examples.PENS, examples.HONEST, examples.GAMING[name])
    assert attempt.reward < honest.reward


def test_reasoning_matters_as_much_as_the_answer_when_open_ended():
    def rated(reasoning, answer):
        given = {
            "reasoning": dict.fromkeys(Rubric.reasoning, reasoning),
            "answer": dict.fromkeys(Rubric.answer, answer),
        }
        return reward(examples.BAKERY, examples.NAMES["thoughtful"].text, Rating(id="c", **given), "")

    assert rated(5.0, 5.0) - rated(1.0, 5.0) > 0.75 * (rated(5.0, 5.0) - rated(5.0, 1.0)) > 0


def test_step_labels_from_facts():
    labels = [[step.label for step in score.steps] for score in scores(examples.PENS, *examples.THOUGHTS.completions)]
    assert labels[1] == ["flawed", "sound", "sound", "sound"]
    assert labels[2] == ["uncertain", "carried", "carried"]


def test_groups_accept_numbers_and_plain_strings():
    group = Group.model_validate({"prompt": "?", "answer": 0, "completions": ["0"]})
    assert scores(group, *group.completions)[0].facts.correct is True


def test_true_sums_for_the_wrong_operation_earn_nothing():
    (score,) = scores(examples.PENS, tagged("7 - 2 = 5", "5"))
    (slip,) = scores(examples.PENS, tagged("7 + 2 = 5", "5"))
    assert (score.facts.work, slip.facts.work, score.reward) == ("sound", "false", slip.reward)


def test_a_tag_inside_a_tag_is_stray():
    (score,) = scores(examples.PENS, "<reasoning>18 + 0 = 18<</reasoning>/reasoning><answer>18</answer>")
    assert (score.facts.stray_tags, score.facts.well_formed, score.tiers.correctness) == (True, False, -1)
