"""Work as people and models lay it out: wrong turns, lines that carry on, percentages and cents."""

import pytest

from support.facts.layout import tagged
from support.records import Prompt
from support.reward.incentives import paying_degradations
from support.reward.scoring import LocalScorer
from support.reward.versions import LiveRules
from tests.helpers import scores

EGGS = Prompt(
    prompt="A farm has 18 trays of 24 eggs. They go into cartons of 12, and a carton sells for $5. What does it earn?",
    answer="180",
    reference="18 * 24 = 432\n432 / 12 = 36\n36 * 5 = 180",
)
JACKET = Prompt(
    prompt="A jacket costs $80. It is 25% off, and then 10% tax is added. What is the final price?",
    answer="66",
    reference="80 * 0.25 = 20\n80 - 20 = 60\n60 * 0.10 = 6\n60 + 6 = 66",
)
CHANGE = Prompt(
    prompt="Maya buys 4 pads at $3.50 each and a pen for $2.25. She pays with $20. What is her change?",
    answer="3.75",
    reference="4 * 3.50 = 14\n14 + 2.25 = 16.25\n20 - 16.25 = 3.75",
)


def facts_of(prompt, work, answer=None):
    return scores(prompt, tagged(work, answer or prompt.answer))[0].facts


@pytest.mark.parametrize(
    ("prompt", "work", "derived"),
    [
        (EGGS, "Eggs = 18 * 24\n= 432\nCartons = 432 / 12\n= 36\nEarnings = 36 * 5\n= 180", True),
        (CHANGE, "Change = 20 - (4 * 3.50 + 2.25)\n= 20 - 16.25\n= 3.75", True),
        (CHANGE, "c &= 20 - (4 \\times 3.50 + 2.25) \\\\\n&= 20 - 16.25 \\\\\n&= 3.75", True),
        (CHANGE, "In cents: 4 * 350 = 1400.\n1400 + 225 = 1625.\n2000 - 1625 = 375 cents.", True),
        (JACKET, "80 * (1 - 25/100) = 60.\n60 * (1 + 10/100) = 66.", True),
        (JACKET, "80 / 4 = 20.\n80 - 20 = 60.\n60 / 10 = 6.\n60 + 6 = 66.", True),
        (JACKET, "80 - 25 + 10 + 1 = 66.", False),
        (JACKET, "80 - 25 + 10 = 65, and 65 + 1 = 66.", False),
        (EGGS, "Eggs = 18 * 24\n= 180", False),
    ],
)
def test_a_valid_route_is_derived_and_a_nudged_guess_is_not(prompt, work, derived):
    assert facts_of(prompt, work).derived == derived


@pytest.mark.parametrize(
    ("work", "calculations"),
    [
        ("18 + 24 = 42. Wait, I should multiply: 18 * 24 = 432.\n432 * 12 = 5184. Oops, divide: 432 / 12 = 36.", 2),
        ("18 * 24 = 432.\n432 * 12 = 5184. Wait.\nIt is 432 - 12 = 420. No, I should divide.\n432 / 12 = 36.", 2),
        ("18 + 24 = 42. Wait.\n18 * 24 = 432. Wait.\n24 - 18 = 6. Wait.\n24 * 12 = 288.", 1),
    ],
)
def test_wrong_turns_taken_back_keep_their_progress(work, calculations):
    assert facts_of(EGGS, work, "170").progress == calculations / 3


def test_the_check_names_a_charge_for_admitting_a_mistake(reward_dir):
    with (reward_dir / "reward.py").open("a") as rules:
        rules.write("PENALTIES.append(lambda prompt, text, facts: 0.3 * ('mistake' in text))\n")
    assert "stopping early" in [each.name for each in paying_degradations(LocalScorer(LiveRules(reward_dir)), [EGGS])]
