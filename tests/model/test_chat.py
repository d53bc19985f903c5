"""System prompts and tags, under chat templates that behave as those of today's models do."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from support.data.generated import ONE_STEP_EXAMPLE
from support.errors import UserError
from support.facts.reading import read_completion
from support.model.chat import Chat
from support.model.files import model_folder
from support.model.loading import load_policy
from support.records import Group, Sample
from support.reward.adapters import trl_reward
from support.reward.examples import PENS, WORKED
from support.reward.setup import local_scorer, make_scorer
from tests.helpers import serving, smoke, trainer_for

THINK = ("think", "answer")
TURN = "<start_of_turn>{{ m.role }}\n{{ TEXT }}<end_of_turn>\n"
LOOP = (
    "{% for m in messages %}RULE"
    + TURN
    + "{% endfor %}{% if add_generation_prompt %}<start_of_turn>assistant\nOPEN{% endif %}"
)


def template(rule="", text="m.content", opening="", start=""):
    return "{{ bos_token }}" + start + LOOP.replace("RULE", rule).replace("TEXT", text).replace("OPEN", opening)


WITHOUT_THOUGHTS = "m.content.split('</think>')[-1] if m.role == 'assistant' else m.content"
TEMPLATES = {
    "plain": template(),
    "refuses a system turn": template("{% if m.role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"),
    "drops a system turn": template(text="m.content if m.role != 'system' else ''"),
    "writes the date": template(start="{{ date_string if date_string is defined else strftime_now('%f') }}"),
    "opens the block": template(text=WITHOUT_THOUGHTS, opening="<think>\n"),
    "can skip thinking": template(
        text=WITHOUT_THOUGHTS, opening="{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
    ),
}


@pytest.fixture
def model(tmp_path):
    def with_template(name):
        folder = shutil.copytree(model_folder("tiny-gemma2"), tmp_path / "model")
        config = json.loads((folder / "tokenizer_config.json").read_text())
        (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": TEMPLATES[name]}))
        return folder

    return with_template


@pytest.mark.parametrize("example", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_the_prompt_has_all_its_parts_and_the_exported_template_gives_the_same(model, name, example):
    folder, system, question = model(name), 'Be "brief" {{ 7 * 7 }} \\n.', " Où {{ x }} {question}?\n"
    chat = Chat(folder, "Use <reasoning>: {question} }}", ONE_STEP_EXAMPLE if example else None, system, THINK)
    text = chat.decode(chat.ask(question))[0]
    assert text.count(system) == 1
    assert ("Use <think>:  Où" in text, "<think>9 + 4 = 13</think>" in text, "<reasoning>" in text) == (
        True,
        example,
        False,
    )
    exported = AutoTokenizer.from_pretrained(folder)
    exported.chat_template = chat.as_jinja()
    turns = [{"role": "user", "content": question}]
    assert exported.apply_chat_template(turns, add_generation_prompt=True)["input_ids"] == chat.ask(question)
    turns += [{"role": "assistant", "content": "So."}, {"role": "user", "content": "And?"}]
    later = exported.apply_chat_template(turns, tokenize=False)
    assert later.endswith("assistant\nSo.<end_of_turn>\n<start_of_turn>user\nUse <think>: And? }}<end_of_turn>\n")


def test_a_tag_that_the_template_writes_counts_as_written_but_has_no_token(model):
    chat = Chat.for_policy(smoke(model=model("opens the block"), tags=THINK))
    tokens = chat.reply(WORKED["honest"].text)
    completion, spans = chat.read(Sample(tokens, [0.0] * len(tokens), stopped=True))
    assert (completion.text.count("<think>"), spans[0]) == (1, (8, 9))
    assert read_completion(PENS, completion).facts.well_formed


def test_a_template_that_opens_another_tag_is_refused_and_an_optional_one_is_switched_off(model, tmp_path):
    with pytest.raises(UserError, match=r"Set tags to \[think, answer\]"):
        Chat.for_policy(smoke(model=model("opens the block")))
    shutil.rmtree(tmp_path / "model")
    chat = Chat.for_policy(smoke(model=model("can skip thinking")))
    assert (chat.decode(chat.ask("Why?"))[0].endswith("</think>\n\n"), chat.opening) == (True, "")


def test_other_tags_score_as_the_usual_ones_do_by_every_route():
    def scored(scorer, *texts):
        return [(each.reward, each.facts) for each in scorer.score([Group.of(PENS, list(texts))])[0].scores]

    usual = [each for each in WORKED.values() if not each.truncated]
    texts = [each.text.replace("reasoning>", "Think>").replace("answer>", "final>") for each in usual]
    plain, settings = local_scorer(smoke(reward_profile="")), smoke(reward_profile="", tags="[think, <final>]")
    with serving(plain) as url:
        remote = make_scorer(settings.model_copy(update={"reward_url": url}))
        assert scored(local_scorer(settings), *texts) == scored(remote, *texts) == scored(plain, *usual)
    assert not scored(local_scorer(settings), usual[0].text)[0][1].well_formed
    reward = trl_reward(local_scorer(settings), [1])
    unopened = texts[0].removeprefix("<Think>")
    assert reward([PENS.prompt + "<think>"], [unopened], [[1]], answer=[PENS.answer]) == [scored(plain, usual[0])[0][0]]


@pytest.mark.parametrize("tags", ["[think]", "[a, A]", "[a b, c]", "think"])
def test_tags_that_could_not_be_read_back_are_refused(tags):
    with pytest.raises(UserError, match=r"Bad setting\. tags"):
        smoke(tags=tags)


def test_a_run_logs_the_tags_that_it_asked_for(tmp_path):
    settings = {"tags": THINK, "system_prompt": "Hi.", "credit": "thought"}
    settings |= {"mesh_fsdp": 1, "mesh_tp": 1, "beta": 0, "max_new_tokens": 8}  # Little to compile.
    trainer = trainer_for(load_policy(smoke(**settings)), tmp_path, steps=1, **settings)
    trainer.train()
    assert {each.tags for group in trainer.run.rollouts() for each in group.completions} == {THINK}


@pytest.mark.parametrize(("declared", "added"), [(70, {70}), ([70, 71], {70, 71}), (None, set())])
def test_a_reply_also_ends_at_the_stop_tokens_that_the_model_declares(tmp_path, declared, added):
    folder = shutil.copytree(model_folder("tiny-gemma2"), tmp_path / "model")
    usual = Chat(folder).stop_tokens
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": declared}))
    stop_tokens = Chat(folder).stop_tokens
    assert (stop_tokens[0], set(stop_tokens)) == (usual[0], {*usual, *added})
