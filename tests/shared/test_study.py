import pytest

from sitecal_shared.errors import SitecalError
from sitecal_shared.limits import MAX_CLASSES, MAX_SETTINGS_BYTES
from sitecal_shared.settings_file import parse_assignments, read_toml, validated, with_changes
from sitecal_shared.study import Study

CLEAN = 'classes = ["Ä", "B"]\n\n[groups]\nage = [50, 65.5]\n\n[calibration]\nalpha = 0.05\n'


def load(tmp_path, content):
    path = tmp_path / "study.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return validated(Study, read_toml(path), source=path)


def test_a_file_as_notepad_saves_it_reads_the_same(tmp_path):
    study = load(tmp_path, CLEAN.replace("\n", "\r\n").encode("utf-8-sig"))
    assert study == load(tmp_path, CLEAN)
    assert study.calibration.alphas == (0.05, 0.1, 0.01)
    assert study.levels("age") == ("under 50", "50 to under 65.5", "65.5 and over", "Not reported")
    assert Study.model_validate_json(study.model_dump_json()) == study


def test_t4_numbers_name_classes_and_quoted_numbers_name_levels(tmp_path):
    study = load(tmp_path, 'classes = [0, 1]\ngroups.grade = ["1", "2"]')
    assert study.classes == ("0", "1")
    assert study.levels("grade") == ("1", "2", "Not reported")


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("calibration.alpah = 0.1", "calibration.alpah: unknown key"),
        ("calibration.alpha = 90", "calibration.alpha: .*not 90; write 0.1 for 90%"),
        ("calibration.alpha = 0.9", "calibration.alpha: .*not 0.9; write 0.1 for 90%"),
        ("calibration.alpha = nan", "calibration.alpha"),
        ("calibration.alpha = 0,1", "a point in decimals"),
        ('model.head = "os.system"', "'abmil', 'clam'"),
        ('out_of_domain = ["a "]', "name the same thing"),
        ("groups.age = [65, 50]", "rising order"),
        ('calibration.guarantee = "group"', "set both"),
        ('calibration = {guarantee = "group", group = "sex"}', "add its levels"),
        ("calibration = {miss_weights = {C = 1}, miss_risk = 0.1}", "the classes are 'A', 'B'"),
        ("x = " + "[" * 100_000, "nests too deeply"),
        ("#" * MAX_SETTINGS_BYTES, "over the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_is_named(tmp_path, extra, cause):
    with pytest.raises(SitecalError, match=cause):
        load(tmp_path, f'classes = ["A", "B"]\n{extra}')


def test_a_mistake_is_blamed_on_where_it_was_made():
    changes = {"calibration.alpha": 0.51}
    for seen, source in ((["A", "B"], "in the options:"), ("A", "in study.toml and the options:")):
        settings = with_changes({"classes": seen}, changes)
        with pytest.raises(SitecalError, match=source):
            validated(Study, settings, source="study.toml", changed=changes)
    assert Study(classes=("A", "B"), calibration={"alpha": 0.5}).calibration.alpha == 0.5


def test_the_class_limit_from_both_sides():
    assert len(Study(classes=range(MAX_CLASSES)).classes) == MAX_CLASSES
    with pytest.raises(SitecalError, match="at most 256"):
        validated(Study, {"classes": range(MAX_CLASSES + 1)}, source="a test")


def test_changes_from_the_command_line():
    changes = parse_assignments(["calibration.alpha=0.05", "model.head = mean", "classes=[1, 2]"])
    original = {"calibration": {"score": "aps"}}
    assert with_changes(original, changes) == {
        "calibration": {"score": "aps", "alpha": 0.05},
        "model": {"head": "mean"},
        "classes": [1, 2],
    }
    assert original == {"calibration": {"score": "aps"}}
    with pytest.raises(SitecalError, match="KEY=VALUE"):
        parse_assignments(["alpha"])
