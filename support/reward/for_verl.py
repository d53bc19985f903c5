"""The same reward as verl's `custom_reward_function`. See docs/other-trainers.md."""

import functools
import json
import threading
from collections.abc import Mapping
from typing import Any

from support.data.columns import KEY_READINGS, is_blank
from support.errors import UserError
from support.records import Completion, Group
from support.reward.adapters import RowReader, as_python, opening_tag, score_groups
from support.reward.scoring import Scorer
from support.reward.setup import make_scorer
from support.settings import load_settings

# verl calls from many threads, and they must share one judge, with one rate limit and one spending cap.
_LOCK = threading.Lock()
_NOT_COLUMNS = {"num_turns", "rollout_reward_scores", "raw_prompt", "prompt"}


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: Any,
    extra_info: Mapping[str, Any] | None = None,
    *,
    profile: str = "",
    settings: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    opens_reasoning: bool = False,
    tokenizer: str = "",
    max_new_tokens: int = 0,
    **_: Any,
) -> dict[str, float]:
    """One completion's `score`, with `acc` and `dropped` for verl to log. Raises UserError if nothing can score it.

    The keyword arguments come from `reward_kwargs`. verl passes no stop reason, so a completion is cut off only if
    `tokenizer` is given, and it fills `max_new_tokens`.
    """
    if bool(tokenizer) != bool(max_new_tokens):
        raise UserError("Give reward_kwargs both `tokenizer` and `max_new_tokens`, or neither.")
    with _LOCK:
        scorer = _scorer(profile, json.dumps(settings or {}, default=_from_omegaconf))
        cut_off = bool(tokenizer) and len(_tokenizer(tokenizer).tokenize(solution_str)) >= max_new_tokens
    info, columns = as_python(extra_info or {}), dict(columns or {})
    shown = info.get("raw_prompt") or info.get("prompt")
    if is_blank([shown, *(info.get(name) for name in ("question", "problem", columns.get("prompt")))]):
        raise UserError("verl did not pass the question. Put it in each row's `extra_info`, as `question`.")
    row = {name: value for name, value in info.items() if name not in _NOT_COLUMNS}
    row |= {"data_source": data_source, "ground_truth": ground_truth}
    gold = {} if columns.keys() & {"answer", *KEY_READINGS} else {"answer": "ground_truth"}
    # verl's own scripts keep the worked solution in `extra_info` as `answer`.
    worked = {"reference": "answer"} if "####" in str(row.get("answer")) else {}
    (prompt,) = RowReader("verl's data", scorer, gold | worked | columns).read([row], [shown])
    prefix = opening_tag(scorer) if opens_reasoning else ""
    completion = Completion(text=prefix + solution_str, truncated=cut_off)
    (result,) = score_groups(scorer, [Group.of(prompt, [completion])])
    if result.dropped:
        return {"score": 0.0, "acc": 0.0, "dropped": 1.0}
    return {"score": result.scores[0].reward, "acc": float(bool(result.scores[0].facts.correct)), "dropped": 0.0}


def _from_omegaconf(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else list(value)


@functools.cache
def _scorer(profile: str, settings_json: str) -> Scorer:
    # Without a profile, the reward's own numbers hold: `laptop`'s are for a small model's few lines.
    usual = {} if profile else {"reward_profile": ""}
    usual["credit"] = "outcome"  # verl takes one number, so the judge is not asked about steps.
    return make_scorer(load_settings(profile or "laptop", usual | json.loads(settings_json)))


@functools.cache
def _tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)
