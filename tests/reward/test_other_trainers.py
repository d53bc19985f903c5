"""The reward as TRL, Tunix, verl and OpenRLHF call it."""

import importlib.util

import httpx2
import numpy as np
import pytest

from support.errors import UserError
from support.records import Group
from support.reward import examples, for_verl
from support.reward.adapters import trl_reward, tunix_reward
from support.reward.remote import MAX_BODY_BYTES, MAX_GROUPS
from support.reward.scoring import LocalScorer
from support.reward.versions import LiveRules
from tests.helpers import serving, shipped_rules

QUESTION, RIGHT, WRONG = examples.PENS.prompt, examples.HONEST.text, examples.WORKED["wrong"].text
RAW_KEY = "7 + 2 = <<7+2=9>>9\n9 * 2 = <<9*2=18>>18\n#### 18"
MESSAGES = [{"role": "system", "content": "Think."}, {"role": "user", "content": QUESTION}]
CHATML = f"<|im_start|>system\nThink.<|im_end|>\n<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
CHECK = "\n\ndef check(prompt, answer):\n    return answer == str(sum(prompt.extra['nums']))\n"
TOKEN = "sixteen-letters-or-more"


@pytest.fixture(scope="module")
def scorer():
    return LocalScorer(shipped_rules())


@pytest.fixture(scope="module")
def wanted(scorer):
    (result,) = scorer.score([Group(prompt=QUESTION, answer="18", completions=[RIGHT, WRONG])])
    return [score.reward for score in result.scores]


def unopened(text):
    return text.removeprefix("<reasoning>")


def by_trl(scorer, prompt, texts=(RIGHT, WRONG), options=None, **row):
    columns = {name: [value] * len(texts) for name, value in row.items()}
    own = {"trainer_state": object(), "log_metric": print, "environments": [object() for _ in texts]}
    return trl_reward(scorer, [2], **options or {})([prompt] * len(texts), texts, [[2]] * len(texts), **columns, **own)


@pytest.mark.parametrize(
    "row",
    [{"solution": "18"}, {"ground_truth": 18}, {"answer": RAW_KEY}, {"reward_model": {"ground_truth": "18"}}],
    ids=lambda row: next(iter(row)),
)
def test_a_key_is_found_as_in_a_file(scorer, wanted, row):
    right, wrong = by_trl(scorer, MESSAGES, **row)
    assert right == wanted[0] and wrong < 0
    arrays = {name: np.array([value] * 2) for name, value in row.items()}
    assert tunix_reward(scorer, list, 999)(np.array([CHATML] * 2), [RIGHT, WRONG], mode="ab", **arrays) == [
        right,
        wrong,
    ]


def test_a_prompt_may_have_more_completions_than_a_group_holds(scorer, wanted):
    assert by_trl(scorer, MESSAGES, [RIGHT, WRONG] * 70, answer="18") == wanted * 70


def test_verl_takes_the_rewards_own_numbers_unless_it_names_a_profile(scorer):
    padded = f"{examples.FILLER} {RIGHT}"
    plain, short = (for_verl.compute_score("", padded, "18", {"question": QUESTION}, profile=p) for p in ("", "laptop"))
    assert [plain["score"]] == by_trl(scorer, MESSAGES, [padded], answer="18") > [short["score"]]


def test_a_row_that_nothing_can_score_raises(scorer, wanted):
    with pytest.raises(UserError, match=r"no gold answer.*no `check`.*no judge"):
        by_trl(scorer, QUESTION, answer=None)
    with pytest.raises(UserError, match=r"'gold' looks like one.*columns="):
        by_trl(scorer, QUESTION, gold="18")
    assert by_trl(scorer, QUESTION, options={"columns": {"answer": "gold"}}, gold="18") == wanted


def test_a_check_reads_the_other_columns(reward_dir):
    with (reward_dir / "reward.py").open("a") as file:
        file.write(CHECK)
    right, wrong = by_trl(LocalScorer(LiveRules(reward_dir)), QUESTION, nums=np.array([9, 9]))
    assert right > 0.5 > 0 > wrong


@pytest.mark.parametrize(
    "prompt", [f"{CHATML}<reasoning>\n", [*MESSAGES, {"role": "assistant", "content": "<reasoning>"}], MESSAGES]
)
def test_a_template_may_write_the_opening_tag(scorer, wanted, prompt):
    assert by_trl(scorer, prompt, [unopened(RIGHT), unopened(WRONG)], answer="18") == wanted


def test_a_tag_that_nobody_wrote_is_not_supplied(scorer):
    assert by_trl(scorer, CHATML, [unopened(RIGHT)], answer="18")[0] < 0
    assert by_trl(scorer, MESSAGES, [unopened(RIGHT), RIGHT], answer="18")[0] < 0
    assert by_trl(scorer, MESSAGES, [unopened(RIGHT)], {"opens_reasoning": False}, answer="18")[0] < 0


def test_verl(wanted, monkeypatch):
    # verl runs the file without registering it as a module, and passes everything by name.
    spec = importlib.util.spec_from_file_location("custom_module", for_verl.__file__)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    def score(text, key="18", info=None, **options):
        info = {"raw_prompt": np.array(MESSAGES), "num_turns": np.int32(2)} if info is None else info
        return module.compute_score(data_source="pens", solution_str=text, ground_truth=key, extra_info=info, **options)

    assert score(RIGHT) == {"score": wanted[0], "acc": 1, "dropped": 0}
    assert score(WRONG, reward_router_address=None) == {"score": wanted[1], "acc": 0, "dropped": 0}
    assert score(WRONG, info={"question": QUESTION, "answer": RAW_KEY})["score"] > wanted[1]
    assert score(unopened(RIGHT), opens_reasoning=True, settings={"judge": "none"})["score"] == wanted[0]
    monkeypatch.setattr(module, "_tokenizer", lambda _: type("Letters", (), {"tokenize": list}))
    assert score(RIGHT, tokenizer="letters", max_new_tokens=len(RIGHT))["score"] == -2
    with pytest.raises(UserError, match="did not pass the question"):
        score(RIGHT, info={})
    with pytest.raises(UserError, match="Nothing can score"):
        score(RIGHT, key=None)


@pytest.fixture(scope="module")
def url(scorer):
    with serving(scorer, TOKEN) as address:
        yield address


def ask(url, queries, prompt=CHATML, label="18", auth=("openrlhf", TOKEN), **params):
    body = {"query": queries, "prompts": [prompt] * len(queries), "labels": [label] * len(queries)}
    return httpx2.post(f"{url}/openrlhf", json=body, auth=auth, params=params, trust_env=False)


def test_openrlhf_gets_a_number_for_one_query_and_a_list_for_several(url, wanted):
    right, wrong = (f"{CHATML}{text}<|im_end|>" for text in (RIGHT, WRONG))
    assert ask(url, [right]).json() == {"rewards": wanted[0], "scores": 1, "extra_logs": {"dropped": 0}}
    reply = ask(url, [right, wrong, CHATML + RIGHT]).json()
    assert (reply["rewards"], reply["scores"][:2]) == ([*wanted, -2], [1, 0])


@pytest.mark.parametrize(
    ("query", "options"),
    [
        (f"{CHATML[25:]}{RIGHT}<|im_end|>", {}),
        (f"{CHATML.replace('|>', '|> ')}{RIGHT}</s>", {}),
        (f"{CHATML}{RIGHT}[END]", {"stop": "[END]"}),
        (f"{CHATML}<reasoning>{unopened(RIGHT)}<end_of_turn>\n<eos>", {"prompt": f"{CHATML}<reasoning>"}),
        (f"{CHATML}{RIGHT}<|im_end|>", {"label": RAW_KEY}),
        (f"{CHATML}{RIGHT}<|im_end|>", {"label": {"target": 18, "nums": [7, 2]}}),
    ],
    ids=["shortened prompt", "moved spaces", "own stop token", "opening tag", "worked label", "columns"],
)
def test_openrlhf_queries(url, wanted, query, options):
    assert ask(url, [query], **options).json()["rewards"] == wanted[0]


def test_openrlhf_is_admitted_and_limited_like_any_client(url):
    query = f"{CHATML}{RIGHT}<|im_end|>"
    assert ask(url, [query], auth=None).status_code == ask(url, [query], auth=("openrlhf", "no")).status_code == 401
    assert httpx2.get(f"{url}/health", auth=("openrlhf", TOKEN), trust_env=False).status_code == 401
    assert ask(url, [query] * (MAX_GROUPS + 1)).status_code == ask(url, ["Another prompt"]).status_code == 422
    assert ask(url, ["x" * MAX_BODY_BYTES]).status_code == 413
    assert "Nothing can score" in ask(url, [query], label="").json()["detail"]
