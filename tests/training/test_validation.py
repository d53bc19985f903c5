import struct

import pytest
from tensorboardX.proto.event_pb2 import Event

from support.data.mix import build_mix, same_question_key
from support.errors import UserError
from support.evaluation.heldout import summarise
from support.evaluation.wording import conclusion
from support.facts.layout import tagged
from support.records import Completion, Sample
from support.run.folder import standing, steps_for
from support.settings import load_settings
from support.training import loop, validation
from tests.helpers import Crash, crash_at, trainer_for

pytestmark = pytest.mark.usefixtures("fake_model")


def scripted(monkeypatch, policy, folder, right, **overrides):
    """A trainer whose model gets `right[step]` of four validation prompts right. The base model is step 0."""
    trainer = trainer_for(policy, folder, **{"eval_every": 2, "validation_count": 4, "checkpoints_kept": 1} | overrides)

    def answer(_, __, prompts, ___, clock=None):
        count = right[trainer.session.progress.step if clock else 0]
        return [Completion(text=tagged("So.", each.answer if n < count else "-1")) for n, each in enumerate(prompts)]

    monkeypatch.setattr(validation, "answer", answer)
    return trainer


def test_the_best_checkpoint_is_kept_across_sessions_and_chosen(policy, tmp_path, monkeypatch):
    right, options = {0: 1, 2: 2, 4: 4, 6: 3, 7: 0, 8: 4}, {"backup_dir": tmp_path / "drive", "checkpoint_every": 3}
    with pytest.raises(Crash):
        scripted(monkeypatch, policy, tmp_path / "lost", right, steps=7, **options).train(crash_at(7))
    trainer, said = scripted(monkeypatch, policy, tmp_path / "run", right, steps=7, **options), []
    trainer.train(warn=said.append)
    run = trainer.run
    assert [(look.step, look.gain, look.correct) for look in run.validations()] == [
        (2, 0.25, 0.5),
        (4, 0.75, 1),
        (6, 0.5, 0.75),
        (7, -0.25, 0),
    ]
    assert said[-1] == "Step 7, on 4 validation prompts: 0% correct (the base model: 25%), a gain of -25.0 points."
    assert (run.saved_steps, steps_for(run, "best")[0], steps_for(run, "last")[0]) == ([4, 7], 4, 7)
    assert standing(run, 4) == "the best of 4 on the validation prompts (training went on to step 7)"
    with pytest.raises(UserError, match=r"no checkpoint 6\. Choose best, last or one of 4, 7"):
        steps_for(run, "6")

    scripted(monkeypatch, policy, run.path, right, steps=8, **options).train()
    assert (run.saved_steps, standing(run, 8)) == ([8], "the last, and the best of 5 on the validation prompts")


def test_a_checkpoint_after_the_best_is_preferred_unless_one_between_did_worse(policy, tmp_path, monkeypatch):
    for step, best in ((3, 3), (5, 2)):
        trainer = scripted(monkeypatch, policy, tmp_path, {0: 0, 2: 2, 4: 1}, steps=9, checkpoint_every=1)
        with pytest.raises(Crash):
            trainer.train(crash_at(step))
        assert steps_for(trainer.run, "best")[0] == best


def test_a_model_that_is_worse_than_its_start_is_never_chosen(policy, tmp_path, monkeypatch):
    right = {0: 3, 2: 2, 4: 1, 6: 3}
    (trainer := scripted(monkeypatch, policy, tmp_path, right, steps=4, checkpoint_every=1)).train()
    run = trainer.run
    assert (run.saved_steps, steps_for(run, "best")[0], steps_for(run, "last")[0]) == ([0, 4], 0, 4)
    assert "the untrained model" in standing(run, 0)
    assert conclusion(summarise(run, 0, [], 0)).startswith("Training made the model worse")
    scripted(monkeypatch, policy, tmp_path, right, steps=6, checkpoint_every=1).train()
    assert (run.saved_steps, steps_for(run, "best")[0]) == ([6], 6)


def test_a_collapse_to_one_answer_is_said_once_as_it_happens(policy, tmp_path, monkeypatch):
    trainer, said = trainer_for(policy, tmp_path, steps=8, prompts_per_step=4, max_new_tokens=48), []

    def sample(policy, adapters, prompts, plan, temperature, seed):
        replies = [policy.chat.reply(f"<answer>{7 if seed[1] > 1 else n}</answer>") for n in range(plan.generations)]
        return [[Sample(each, [-1.0] * len(each), True) for each in replies] for _ in prompts]

    monkeypatch.setattr(loop, "sample", sample)
    trainer.train(lambda row: said.append(str(row["step"])), said.append)
    (at,) = [index for index, line in enumerate(said) if "collapsed to one answer" in line]
    assert said[at + 1] == "5"


def test_without_a_key_the_judges_marks_for_the_answer_decide(policy, tmp_path, monkeypatch, server):
    (tmp_path / "mine.csv").write_text("question\n" + "".join(f"Name colour {n}.\n" for n in range(40)))
    server.mark = lambda candidate: 2 if "-1" in candidate["answer"] else 5
    trainer = trainer_for(
        policy, tmp_path / "run", judge="gemini", prompts_file=tmp_path / "mine.csv", eval_every=1, steps=1
    )
    monkeypatch.setattr(
        validation,
        "answer",
        lambda _, __, prompts, ___, clock=None: [Completion(text="Teal" if clock else "-1")] * len(prompts),
    )
    trainer.train()
    assert [(look.gain, look.correct) for look in trainer.run.validations()] == [(0.75, None)]


def curves(folder):
    found = {}
    for file in folder.iterdir():
        content = file.read_bytes()
        while content:  # A record is its length, a checksum, the event and another checksum.
            (size,) = struct.unpack_from("<Q", content)
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            for value in event.summary.value:
                found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def test_tensorboard_has_each_step_once_after_a_crash(policy, tmp_path):
    with pytest.raises(Crash):
        trainer_for(policy, tmp_path, eval_every=2).train(crash_at(3))
    (trainer := trainer_for(policy, tmp_path, eval_every=2)).train()
    drawn = curves(tmp_path / "tensorboard")
    assert drawn["train/reward"] == [(row["step"], pytest.approx(row["reward"])) for row in trainer.run.metrics()]
    assert drawn["validation/gain"] == [(2, 0), (4, 0)]
    assert not (tmp_path / "wandb").exists()


def assert_apart(mix):
    keys = [same_question_key(prompt) for prompts in mix.splits.values() for prompt in prompts]
    assert len(keys) == len(set(keys))


def test_validation_shares_nothing_and_leaves_the_other_splits_as_they_were():
    without, mix = (build_mix(load_settings("laptop", {"validation_count": n}), lambda _: 1) for n in (0, 50))
    assert (mix.train, mix.heldout, len(mix.validation)) == (without.train, without.heldout, 50)
    assert_apart(mix)


@pytest.mark.parametrize(("rows", "sizes"), [(60, [48, 12, 0]), (200, [140, 40, 20]), (2000, [1700, 200, 100])])
def test_a_file_gives_up_a_tenth_if_that_is_enough_to_choose_by(tmp_path, rows, sizes):
    (tmp_path / "mine.csv").write_text(
        "question,answer\n" + "".join(f"What is {n} + 1?,{n + 1}\n" for n in range(rows))
    )
    mix = build_mix(load_settings("laptop", {"prompts_file": str(tmp_path / "mine.csv")}), lambda _: 1)
    assert list(map(len, mix.splits.values())) == sizes
    assert any("validation split needs 160 rows" in note for note in mix.notes) == (not mix.validation)
    assert_apart(mix)


@pytest.mark.parametrize(("profile", "keyed"), [("kaggle", 493), ("colab", 314)])
def test_enough_held_out_prompts_have_a_key(reference_data, profile, keyed):
    mix = build_mix(load_settings(profile, {"sources_dir": str(reference_data / "sources")}), lambda _: 1)
    assert sum(prompt.answer is not None for prompt in mix.heldout) == keyed
    assert_apart(mix)
