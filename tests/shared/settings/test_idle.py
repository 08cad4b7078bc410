import pytest

from sitecal_shared.errors import SitecalError
from sitecal_shared.settings.idle import idle_notices
from sitecal_shared.settings_file import validated, with_changes
from sitecal_shared.study import Study


def made(changes):
    written = with_changes({"classes": ["a", "b"]}, changes)
    return validated(Study, written, source="a test"), written


@pytest.mark.parametrize(
    ("key", "value", "switch"),
    [
        ("elimination.share", 0.6, {"elimination.method": "proxy"}),
        ("model.kernel", "linear", {"model.output": "sngp"}),
        ("model.instance_weight", 0.5, {"model.head": "clam"}),
        ("calibration.max_error_delta", 0.2, {"calibration.max_error": 0.1}),
        ("adaptation.renormalise", True, {"adaptation.method": "tent"}),
    ],
)
def test_a_setting_is_named_while_its_part_is_off(key, value, switch):
    [notice] = idle_notices(*made({key: value}))
    assert notice.startswith(f"{key} does nothing without {next(iter(switch))}")
    assert not list(idle_notices(*made({key: value, **switch})))


def test_defaults_spelt_out_and_a_presets_own_settings_pass():
    study = made({})[0]
    assert not list(idle_notices(study, study.model_dump()))
    assert not list(idle_notices(*made({"preset": "truecam", "model.output": "softmax"})))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"elimination": "proxy"}, "such as elimination.method"),
        ({"max_error": 0.05}, "write calibration.max_error"),
        ({"model.ood_score": "probability"}, "write calibration.ood_score"),
        ({"calibration.out_of_domain": ["x"]}, "write out_of_domain, outside any"),
        ({"calibration.defer": 0.2, "calibration.defer_by": "epistemic"}, "doubts its weights"),
    ],
)
def test_a_misplaced_or_impossible_setting_is_refused_with_its_cure(changes, words):
    with pytest.raises(SitecalError, match=words):
        made(changes)
