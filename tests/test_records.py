import json

import pytest
from pydantic import ValidationError

from support.records import Group
from support.reward.service import Batch


@pytest.mark.parametrize("name", ["aliases", "criteria", "completions", "choices"])
@pytest.mark.parametrize("item", [[], "a"], ids=["bad items", "too many"])
def test_a_long_list_is_refused_at_its_first_error(name, item):
    group = {"prompt": "Why?", "completions": ["So."], name: [item] * 20_000}
    for validate, given in (
        (Group.model_validate, group),
        (Batch.model_validate_json, json.dumps({"groups": [group]})),
    ):
        with pytest.raises(ValidationError) as refusal:
            validate(given)
        assert refusal.value.error_count() == 1
