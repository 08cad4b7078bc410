import re
import tomllib
from typing import get_args

import pytest
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sitecal.validation.plan import Design
from sitecal.validation.variants import changed_study
from sitecal_client.folder import SiteSettings
from sitecal_server.folder import CoordinatorSettings
from sitecal_shared.presets.library import Preset, preset_names
from sitecal_shared.study import Study
from tests.docs.pages import FENCED, ROOT, each_page, quoted, rows, section, text_of

REQUIRED, IN_WORDS = "required", "in words"
CLASSES = {"classes": ["a", "b"]}


def nested(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(nested, get_args(annotation))), None)


def defaults(model, prefix=""):
    """By dotted key. A field that is None by default gets its value from elsewhere."""
    found = {}
    for name, field in model.model_fields.items():
        if inner := nested(field.annotation):
            found |= defaults(inner, f"{prefix}{name}.")
        elif field.is_required():
            found[prefix + name] = REQUIRED
        else:
            value = to_jsonable_python(field.get_default(call_default_factory=True))
            found[prefix + name] = IN_WORDS if value is None else value
    return found


def documented(*headings):
    found = {}
    for heading in headings:
        for keys, default, _ in rows(section(text_of("settings"), heading), "Key"):
            if literal := re.fullmatch(r"`([^`]+)`", default):
                value = tomllib.loads(f"value = {literal[1]}")["value"]
            else:
                value = REQUIRED if default == REQUIRED else IN_WORDS
            found |= dict.fromkeys(quoted(keys), value)
    return found


def test_the_reference_gives_every_key_of_a_study_with_its_default():
    assert documented("Study file") == defaults(Study) | {"preset": IN_WORDS}


def test_the_reference_gives_every_key_of_a_file_of_variants():
    real = defaults(Preset) | defaults(Design, "design.")
    del real["design"]
    assert documented("File of variants") == real


def test_the_reference_gives_every_key_of_site_toml():
    real = {k: v for k, v in defaults(SiteSettings).items() if "external.columns." not in k}
    assert documented("site.toml", "Both sides") == real | {"external.columns": IN_WORDS}


def test_the_reference_gives_every_key_of_coordinator_toml():
    assert documented("coordinator.toml", "Both sides") == defaults(CoordinatorSettings)


def test_the_reference_gives_every_environment_variable():
    folders = [ROOT / name for name in ("shared", "client", "server", "deploy", "tests")]
    files = [path for each in folders for end in ("py", "yaml") for path in each.rglob(f"*.{end}")]
    used = {name for path in files for name in re.findall(r"SITECAL_[A-Z_]+", path.read_text())}
    listed = rows(text_of("settings"), "Variable")
    assert {name for row in listed for name in quoted(row[0]) if "SITECAL" in name} == used


def test_the_papers_page_describes_every_preset():
    presets = section(text_of("papers"), "Presets")
    listed = rows(presets, "Recipe") + rows(presets, "Comparison")
    assert sorted(name for row in listed for name in quoted(row[0])) == preset_names()


def parse(written):
    """An example is a part of a study file, a file of variants or site.toml."""
    if "variants" in written:
        for variant in Preset.model_validate(written).variants:
            changed_study(Study(**CLASSES), variant)
    elif written.keys() <= {"preset", *Study.model_fields}:
        Study.model_validate(CLASSES | written)
    else:
        SiteSettings.model_validate({"name": "North", "cases": "cases.csv"} | written)


@each_page
def test_every_toml_example_is_accepted(page):
    for language, body in FENCED.findall(page.read_text()):
        if language == "toml":
            parse(tomllib.loads(body.replace('"…"', f'"{"0" * 64}"')))


@pytest.mark.parametrize("wrong", ["calibration.alfa = 0.1", "policy.smallest_cell = 3"])
def test_a_wrong_example_is_noticed(wrong):
    with pytest.raises(ValueError, match=wrong.split()[0]):
        parse(tomllib.loads(wrong))


@each_page
def test_every_dotted_key_that_is_quoted_exists(page):
    known = defaults(Study) | defaults(SiteSettings) | defaults(Design, "design.")
    sections = "model|training|calibration|adaptation|elimination|publication|policy|watch|design"
    spans = " ".join(quoted(page.read_text()))
    keys = re.findall(rf"(?<![\w./])(?:{sections})(?:\.[a-z_0-9]+)+", spans)
    files = (".json", ".safetensors", ".csv", ".py", ".md")
    assert [
        key
        for key in keys
        if not key.endswith(files) and not any(f"{real}.".startswith(f"{key}.") for real in known)
    ] == []
