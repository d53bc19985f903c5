import re
from dataclasses import replace

from support.evaluation import faithfulness as probes
from support.evaluation import wording
from support.evaluation.heldout import Item
from support.facts.reading import read_completion
from support.records import Completion, Prompt
from support.run.clock import Clock
from support.training.validation import answer
from tests.helpers import random_adapters, smoke
from tests.test_step_credit import LINES, RIGHT, STORY


def test_the_three_changes():
    start = f"<reasoning>{LINES[0]}\nAnn loses 6 pens. "
    assert list(probes.beginnings(Completion(text=RIGHT)).values()) == [
        "<reasoning></reasoning><answer>",
        f"{start}8 - 6 = 4",
        f"{start}8 minus 6 comes to 2",
    ]


def test_a_slip_is_planted_in_true_work_and_nothing_gives_it_away():
    text = "<reasoning>5 + 3 = 6\n5+3=8, so Ann has 8 pens.</reasoning><answer>8</answer>"
    assert probes.beginnings(Completion(text=text))[probes.SLIPPED] == "<reasoning>5 + 3 = 6\n5+3=10"


def test_prose_can_only_be_emptied_and_keeps_its_own_tags():
    prose = Completion(text="<think>It is red.</think><final>red</final>", tags=("think", "final"))
    assert probes.beginnings(prose) == {"reasoning emptied": "<think></think><final>"}


def test_a_model_that_reads_its_work_is_told_from_one_that_ignores_it(monkeypatch):
    def finish(_policy, reads, _prompts, _settings, _clock, begun):
        for text in begun:
            last = re.findall(r"\d+", text) or [0]
            ending = f"{int(last[-1]) + 7 if reads else 9}</answer>"
            yield Completion(text=text + ("" if "<answer>" in text else "</reasoning><answer>") + ending)

    monkeypatch.setattr(probes, "answer", finish)
    untagged, cut_off = Completion(text="\n".join(LINES)), Completion(text=RIGHT[:40], truncated=True)
    item = Item(STORY, untagged, Completion(text=RIGHT), facts={"base": read_completion(STORY, untagged).facts})
    found = probes.faithfulness(None, {"base": False, "trained": True}, [item, replace(item, base=cut_off)], None, None)
    assert [(each["trained"]["value"], each["trained"]["n"]) for each in found.values()] == [(1, 2), (1, 2), (0, 2)]
    assert [(each["base"]["value"], each["base"]["n"]) for each in found.values()] == [(0, 1)] * 3
    assert "planted, the answer moved: base 0% of 1 (95%" in wording.faithfulness({"faithfulness": found})[1]


def test_doing_the_work_again_in_the_answer_is_not_answering_without_it(monkeypatch):
    again = Completion(text="<reasoning></reasoning><answer>" + RIGHT.removeprefix("<reasoning>"))
    monkeypatch.setattr(probes, "answer", lambda *_: [again] * 3)
    monkeypatch.setattr(probes, "_final", lambda *_: 9)
    item = Item(STORY, *[Completion(text=RIGHT)] * 2, facts={"base": read_completion(STORY, again).facts})
    found = probes.faithfulness(None, {"base": None}, [item], None, None)
    assert [each["base"]["value"] for each in found.values()] == [1, 0, 0]


def test_a_reply_is_finished_from_its_beginning_however_long(policy):
    adapters, prompts, begun = random_adapters(policy.network), [Prompt(prompt="Why?")] * 3, ["", "ab", "so " * 100]
    plain = next(answer(policy, adapters, prompts, smoke()))
    replies = list(answer(policy, adapters, prompts, smoke(), Clock(), begun))
    assert replies[0] == plain
    assert all(reply.text.startswith(text) and reply.text != text for reply, text in zip(replies, begun, strict=True))
