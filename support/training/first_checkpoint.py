"""Step 0: fresh adapters or those of `start_from`, and then any warm start."""

from collections.abc import Callable

from support.data.mix import same_question_key
from support.errors import UserError
from support.model.export import import_adapter
from support.model.loading import Policy, fresh_adapters
from support.model.network import Arrays
from support.run.checkpoints import Checkpoint, Progress, adapters_in, place
from support.run.clock import Clock
from support.run.folder import RunFolder
from support.run.start import find_start
from support.training.learner import Learner
from support.training.warm_start import warm_start


def first_checkpoint(run: RunFolder, learner: Learner, clock: Clock, say: Callable[[str], None]) -> Checkpoint:
    """If the policy does not start as the base model, the KL term holds it to where it does start."""
    settings, policy = run.settings, learner.policy
    adapters = _inherited(run, policy, say) if settings.start_from else fresh_adapters(policy.network, settings.seed)
    if settings.warm_start_steps:
        adapters = warm_start(policy, settings, adapters, run.prompts("train"), clock)
    return Checkpoint(learner.start(adapters), adapters if settings.starts_trained else None, Progress())


def _inherited(run: RunFolder, policy: Policy, say: Callable[[str], None]) -> Arrays:
    start, network = find_start(run.settings), policy.network
    if start.model_fingerprint not in (None, run.manifest["model_fingerprint"]):
        raise UserError("The adapters in start_from were trained on another base model. Set `model` to that one.")
    adapters = import_adapter(network, start.folder) if start.is_peft else adapters_in(start.folder, network)
    say(f"Starting from the adapters in {start.folder}.")
    if start.run:
        seen = set(map(same_question_key, start.run.prompts("train")))
        if leaked := sum(same_question_key(prompt) in seen for prompt in run.prompts("heldout")):
            say(f"Warning: they were trained on {leaked} of this run's held-out prompts, which will flatter it.")
    # Under another alpha, the same change to the model takes another B.
    scale = (start.lora_alpha or run.settings.lora_alpha) / run.settings.lora_alpha
    scaled = {name: array * scale if name.endswith("_b") else array for name, array in adapters.items()}
    return place(scaled, network.adapter_shapes)
