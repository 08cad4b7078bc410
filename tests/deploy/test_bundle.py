"""The offline bundle's own logic. Building a whole one needs a package index, so no test does."""

import runpy
import zipfile

import pytest

from tests.deploy.tools import DEPLOY, run

bundle = runpy.run_path(str(DEPLOY / "bundle.py"))


def write_wheel(folder, code):
    (folder / "wheels").mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / "wheels" / "a_library-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("a_library.py", code)
        about = "a_library-1.0.dist-info"
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: a-library\nVersion: 1.0")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{about}/RECORD", "")


def test_the_coordinator_gets_everything_but_torch():
    left_out = set(bundle["dependencies"]("site")) - set(bundle["dependencies"]("coordinator"))
    assert [each.partition(">")[0] for each in left_out] == ["torch"]


def test_a_bundle_installs_without_an_index_unless_a_wheel_has_changed(tmp_path, capfd):
    write_wheel(tmp_path, "print('as built')")
    bundle["pin"](tmp_path)
    python = bundle["install"](tmp_path, tmp_path / "first")
    assert run(python, "-m", "a_library") == "as built\n"

    write_wheel(tmp_path, "print('damaged on the way')")
    with pytest.raises(SystemExit):
        bundle["install"](tmp_path, tmp_path / "second")
    assert "DO NOT MATCH THE HASHES" in capfd.readouterr().err
