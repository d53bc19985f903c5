import pytest
import yaml

from benchmarks import settings_page
from support.errors import UserError
from support.sections import FIXED_SETTINGS
from support.settings import Settings, load_settings
from tests.helpers import ROOT, command


def test_papermills_strings_mean_what_the_user_meant():
    settings = load_settings(
        "laptop", {"learning_rate": "3e-6", "remat": "false", "difficulties": "[2, 3]", "steps": None}
    )
    assert (settings.learning_rate, settings.remat, settings.difficulties) == (3e-6, False, [2, 3])
    assert settings.steps == load_settings("laptop").steps


@pytest.mark.parametrize(
    ("profile", "overrides", "message"),
    [
        ("laptop", {"lerning_rate": None}, "Did you mean 'learning_rate'"),
        ("laptop", {"late_clip": 1}, "no longer a setting: remove it"),
        ("laptop", {"includes": "base/gemma.yaml"}, "only in a profile"),
        ("kagle", {}, "Did you mean 'kaggle'"),
        ("laptop", {"steps": "many"}, "steps: .*integer"),
        ("laptop", {"steps": True}, "steps: .*number"),
        ("laptop", {"learning_rate": "nan"}, "learning_rate"),
        ("laptop", {"judge": "gemeni"}, "'gemini'"),
        ("laptop", {"template": "Solve it."}, "slot"),
        ("kaggle", {"prompts_per_step": 3}, "multiple"),
    ],
)
def test_a_bad_setting_fails_at_once(profile, overrides, message):
    with pytest.raises(UserError, match=message):
        load_settings(profile, overrides)


def test_a_file_can_build_on_a_profile(tmp_path):
    (tmp_path / "mine.yaml").write_text("\ufeffprofile: kaggle\r\nlearning_rate: 1e-5\r\njudge: local\r\n")
    settings = load_settings(str(tmp_path / "mine.yaml"))
    assert (settings.learning_rate, settings.policy_mesh_shape, settings.folder.name) == (1e-5, (1, 4), "mine")
    (tmp_path / "mine.yaml").write_text("profile: Kaggle")
    with pytest.raises(UserError, match="Did you mean 'kaggle'"):
        load_settings(str(tmp_path / "mine.yaml"))


def test_kaggle_keeps_the_source_recipe():
    wanted = {"lora_rank": 64, "lora_alpha": 128, "lora_layers": 0, "generations": 4, "beta": 0.04, "clip": 0.2}
    wanted |= {
        "learning_rate": 3e-6,
        "max_grad_norm": 0.1,
        "prompt_count": 5000,
        "credit": "outcome",
        "time_limit_hours": 9,
    }
    assert load_settings("kaggle").model_dump(include=set(wanted)) == wanted


def test_every_setting_has_a_meaning_and_the_page_is_made_from_them():
    assert [name for name, field in Settings.model_fields.items() if not field.description] == []
    page = (ROOT / "docs/settings.md").read_text()
    assert settings_page.refreshed(page) == page, "Run `make docs`."
    assert [name for name in Settings.model_fields if f"\n| `{name}` |" not in page] == []
    assert {"seed", "beta", "judge", "question"} & set(FIXED_SETTINGS) == {"seed", "beta"}


@pytest.mark.parametrize("profile", ["kaggle", "colab", "gpu"])
def test_a_gemma_profile_is_the_same_by_name_as_a_copy_or_through_papermill(profile, tmp_path):
    text = (ROOT / f"params/{profile}.yaml").read_text()
    (tmp_path / "mine.yaml").write_text(text)
    named, injected = load_settings(profile), yaml.safe_load(text)
    assert (named.dtype, named.data, named.judge) == ("bfloat16", "mix", "gemini")
    assert load_settings(injected.pop("profile"), injected) == named
    assert load_settings(str(tmp_path / "mine.yaml")).model_copy(update={"profile": profile}) == named


def test_init_gives_a_copy_that_is_used_and_never_overwritten(tmp_path):
    assert command("init", tmp_path).returncode == 0
    (tmp_path / "params/laptop.yaml").write_text("steps: 77")
    assert "already exists" in command("init", tmp_path).stderr
    assert '"steps": 77' in command("settings", cwd=tmp_path).stdout
