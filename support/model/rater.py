"""Put many one-digit questions about a text to a model, in one pass over that text."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from support.model.architectures import read_architecture
from support.model.chat import Chat
from support.model.devices import by_rows, judge_mesh, make_mesh
from support.model.files import find_config, fingerprint, model_folder, read_config
from support.model.loading import load_weights
from support.model.network import Arrays, Network, Weights
from support.model.packing import PrefixTree, Rows, attention_mask, fitting, pack, widths_up_to
from support.model.spec import read_spec
from support.settings import Settings

QUESTIONS_AT_ONCE = 16
ROW_WIDTHS = 16


class TooLong(Exception):
    """A text and its questions do not fit in the judge's context."""

    pass


class Rater:
    def __init__(self, name: str, settings: Settings) -> None:
        read_spec(find_config(name), name=name)  # Refuse it before its weights are fetched.
        devices, folder = list(judge_mesh(settings).devices.flat), model_folder(name)
        architecture = read_architecture(read_config(folder))
        # It reads one row at a time, so devices that its heads cannot use stay idle.
        tp = architecture.spec.widest_tp(len(devices))
        self.network = Network(architecture, make_mesh(devices[:tp], 1, tp), settings.dtype)
        self.weights, self.chat = load_weights(self.network, folder), Chat(folder)
        self.fingerprint = fingerprint(folder)
        self._limit = min(settings.judge_max_tokens, self.network.spec.context_limit)
        self._widths = widths_up_to(self._limit, ROW_WIDTHS)
        self._digits = np.array([self.chat.encode(digit)[-1] for digit in "12345"])

    def rate(self, queries: list[tuple[str, list[str]]]) -> tuple[list[list[float]], int]:
        """For each text and its questions, the expected digit of each reply; and the tokens read. Raises TooLong."""
        trees, owners = [], []
        for owner, (text, questions) in enumerate(queries):
            for some in itertools.batched(questions, QUESTIONS_AT_ONCE):
                shared, endings = self.chat.ask_each(text, some)
                # The added token stands where the reply would begin.
                trees.append(PrefixTree(shared, [[*ending, 0] for ending in endings]))
                owners.append(owner)
        longest = max(map(len, trees))
        if longest > self._limit:
            raise TooLong(f"a candidate takes {longest} of the local judge's tokens; raise judge_max_tokens")
        # Sharing the rubric saves less than attention over a much wider row costs.
        widest = fitting(self._widths, min(longest * 3 // 2, self._limit))
        by_tree = {}
        for batch in pack(trees, [width for width in self._widths if width <= widest], 1):
            hidden = final_hidden(self.network, self.weights, jax.device_put(batch.rows, by_rows(self.network.mesh)))
            for index, places in batch.places.items():
                replies = np.resize(batch.rows.sources[0, [each[-1] for each in places]], QUESTIONS_AT_ONCE)
                found = expected_digit(self.network, self.weights.non_layer, hidden, replies, self._digits)
                by_tree[index] = np.clip(np.asarray(found)[: len(places)], 1, 5).tolist()
        marks: list[list[float]] = [[] for _ in queries]
        for index, owner in enumerate(owners):
            marks[owner] += by_tree[index]
        return marks, sum(map(len, trees))


def final_hidden(network: Network, weights: Weights, rows: Rows) -> jax.Array:
    return network.hidden(weights, None, rows.tokens, rows.positions, attention_mask(rows))[0]


@functools.partial(jax.jit, static_argnames="network")
def expected_digit(
    network: Network, non_layer: Arrays, hidden: jax.Array, at: jax.Array, digits: jax.Array
) -> jax.Array:
    """The mean rating, from 1 to 5, under the next-token distribution over `digits` at each position in `at`.

    Logits are computed only at those positions, where a reply begins.
    """
    return jax.nn.softmax(network.logits(non_layer, hidden[:, at])[0][:, digits]) @ jnp.arange(1.0, 6.0)
