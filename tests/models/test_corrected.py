"""A correction renews the runs that it bears on, and no others."""

from types import SimpleNamespace

import pytest

from shotcaller.errors import ShotcallerError
from shotcaller.learners.lm import learner
from shotcaller.learners.lm.models import checking
from shotcaller.learners.lm.models.examining import write_random_model
from shotcaller.spelling import leaves, spell
from shotcaller.study.outdated import _was_misread
from tests.learners.conftest import plans  # noqa: F401 (a fixture)
from tests.models.test_checking import configured
from tests.prompts.test_chat import TEMPLATES


@pytest.mark.slow
@pytest.mark.parametrize(
    ("template", "setting", "is_renewed"),
    [
        ("channels", "prompt.chat=true", True),
        ("channels", "prompt.chat=false", False),
        ("roles", "prompt.chat=auto", False),
        ("roles", "model.precision=bf16", True),
        ("roles", "model.precision=float32", False),
    ],
)
def test_only_corrected_runs_are_outdated(
    template, setting, is_renewed, request, tmp_path, monkeypatch
):
    folder = write_random_model(tmp_path / "model")
    (folder / "chat_template.jinja").write_text(TEMPLATES[template])

    def logged():
        [plan] = request.getfixturevalue("plans")(f"model.name={folder}", "debug=quick", setting)
        params = {key: spell(value) for key, value in leaves(plan.settings.config()).items()}
        return SimpleNamespace(id=plan.checkpoint, params=params, tags=plan.tags)

    new = logged()
    monkeypatch.setattr(learner, "model_rules", lambda *_: {})
    old = logged()
    details = SimpleNamespace(store=SimpleNamespace(took_wrong_path=lambda run: False))
    assert (new.id != old.id) == _was_misread(details, old) == is_renewed
    assert not _was_misread(details, new)


def test_training_a_bitsandbytes_checkpoint_is_refused_before_any_run(
    request, tmp_path, monkeypatch
):
    folder = write_random_model(tmp_path / "model")
    configured(folder, quantization_config={"load_in_4bit": True})
    find_spec = checking.find_spec
    monkeypatch.setattr(checking, "find_spec", lambda _: find_spec("transformers"))
    plan, words = request.getfixturevalue("plans"), (f"model.name={folder}", "debug=quick")
    assert plan(*words, command="eval")
    with pytest.raises(ShotcallerError, match="scored but not trained"):
        plan(*words)
