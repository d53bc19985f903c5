"""The examples beside each regular expression in `support.facts` are true."""

import importlib
from pathlib import Path

import pytest

from support.facts import patterns

MODULES = sorted(Path(patterns.__file__).parent.rglob("*.py"))
for module in MODULES:
    parts = module.with_suffix("").parts
    importlib.import_module(".".join(parts[-parts[::-1].index("support") - 1 :]).removesuffix(".__init__"))


@pytest.mark.parametrize(
    ("pattern", "finds", "skips"), patterns.EXAMPLES, ids=[ascii(finds[:1]) for _, finds, _ in patterns.EXAMPLES]
)
def test_a_pattern_matches_what_its_examples_mark(pattern, finds, skips):
    assert finds
    assert all("«" in example for example in finds)
    for example in finds:
        assert pattern.sub(r"«\g<0>»", example.replace("«", "").replace("»", "")) == example
    assert [example for example in skips if pattern.search(example)] == []


def test_no_pattern_is_compiled_without_examples():
    assert [module.name for module in MODULES if "re.compile(" in module.read_text("utf-8")] == ["patterns.py"]
