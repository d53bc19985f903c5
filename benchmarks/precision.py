"""`make bench-precision`: how far the trainer's log-probabilities lie from the sampler's, on SmolLM2."""

import jax
import numpy as np

from support.data.generated import generate
from support.model.loading import Policy, fresh_adapters, load_policy
from support.model.network import Arrays, Network
from support.records import Rollout
from support.settings import load_settings
from support.training.learner import Learner
from support.training.loop import roll_out

SIZES = {"prompts_per_step": 4, "generations": 4, "lora_layers": 1}


def rounded_head(network: Network, non_layer: Arrays, hidden: jax.Array) -> jax.Array:
    """As Tunix computes it: the product is rounded to the model's type, and only then cast."""
    return jax.lax.reduce_precision(Network.logits(network, non_layer, hidden), exponent_bits=8, mantissa_bits=7)


def gap(policy: Policy, dtype: str, rollouts: list[Rollout]) -> float:
    """`logprob_gap`, as metrics.jsonl would have it for this trainer and these samples."""
    settings = load_settings("laptop", SIZES | {"dtype": dtype})
    adapters, ones = fresh_adapters(policy.network, 0), np.ones((settings.samples_per_step, settings.max_new_tokens))
    return Learner(policy, settings).gradient(adapters, rollouts, ones)[1]["logprob_gap"]


def main() -> None:
    prompts, exact = generate(SIZES["prompts_per_step"], [3], 0, held_out=False), None
    for dtype, head in [(each, "float32") for each in ("float32", "mixed", "bfloat16")] + [("bfloat16", "bfloat16")]:
        settings = load_settings("laptop", SIZES | {"dtype": dtype})
        policy = load_policy(settings)
        if head == "bfloat16":
            policy.network.logits = rounded_head.__get__(policy.network)
        exact = exact or policy
        rollouts = roll_out(policy, fresh_adapters(policy.network, 0), prompts, 0, settings)
        own, true = gap(policy, dtype, rollouts), gap(exact, "float32", rollouts)
        print(
            f"{dtype} with a {head} head: {own:.5f} nats a token from its trainer, {true:.5f} from float32", flush=True
        )


if __name__ == "__main__":
    main()
