"""Load or evaluate any kept checkpoint of a run."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from support.data.mix import own_prompts, same_question_key
from support.evaluation import heldout
from support.evaluation.answering import answer_with_both, with_warm_start
from support.evaluation.grading import Grader
from support.model.chat import Chat
from support.model.files import fingerprint
from support.model.loading import Policy, fresh_adapters, load_policy
from support.model.network import Arrays
from support.records import Group, Prompt
from support.run.checkpoints import load_chosen, load_reference
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.run.selection import steps_for
from support.training.answering import draw


def load_step(run: RunFolder, wanted: int | str, say: Callable[[str], None] = print) -> tuple[Policy, int, Arrays]:
    """The run's base model, the step that a number, "best" or "last" means, and that step's adapters."""
    steps_for(run, wanted)  # Before the wait for the model.
    policy = load_policy(run.settings)
    run.require_same("model", fingerprint(policy.folder))
    return policy, *load_chosen(run, policy.network, wanted, say)


def evaluate_step(
    run: RunFolder, wanted: int | str, file: str, columns: Mapping[str, str], samples: int, say: Callable[[str], None]
) -> dict[str, Any]:
    """An evaluation on all of a file's prompts, or else on the run's held-out ones. The run's own is left alone.

    With `samples`, each model also draws that many answers to each prompt that can be checked, for pass@k.
    """
    run.require_checkpoint()
    prompts = _all_of(run, file, columns, say) if file else run.prompts("heldout")
    chat = Chat.for_policy(run.settings)
    longest = max(run.settings.max_prompt_tokens, *(len(chat.ask(prompt)) for prompt in prompts))
    run = RunFolder(run.path, settings := run.settings.model_copy(update={"max_prompt_tokens": longest}))
    grader = Grader(run, prompts, clock := Clock(), say)
    policy, step, adapters = load_step(run, wanted, say)
    say(f"Answering {len(prompts)} prompts with the base model and with step {step}.")
    items = answer_with_both(policy, adapters, prompts, settings)
    if reference := load_reference(run, policy.network, step):
        items = with_warm_start(policy, reference, items, settings, clock)
    items = grader.grade(items)
    keyed = [index for index, item in enumerate(items) if item.facts["base"].correct is not None]
    if samples and not keyed:
        say("No prompt has a key or a `check`, so there is no pass@k.")
    asked = [prompts[index] for index in keyed]
    for model, own in {"base": fresh_adapters(policy.network, 0), "trained": adapters}.items() if samples else ():
        groups = list(map(Group.of, asked, draw(policy, own, asked, settings, samples)))
        for index, facts in zip(keyed, grader.facts(groups), strict=True):
            passes = items[index].passes | {model: [bool(each.correct) for each in facts]}
            items[index] = replace(items[index], passes=passes)
    return heldout.summarise(run, step, items, len(prompts)) | ({"prompts": file} if file else {})


def _all_of(run: RunFolder, file: str, columns: Mapping[str, str], say: Callable[[str], None]) -> list[Prompt]:
    found = own_prompts(file, columns, run.settings.heldout_count)
    prompts = [prompt for _, prompt in found.rows]
    seen = {same_question_key(prompt) for split in ("train", "validation") for prompt in run.prompts(split)}
    leaked = sum(same_question_key(prompt) in seen for prompt in prompts)
    flattering = [f"Warning: the run trained or validated on {leaked} of these prompts, which flatters it."]
    for note in found.notes + flattering * bool(leaked):
        say(note)
    return prompts
