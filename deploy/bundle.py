"""Gather all that one side needs to install without internet, and list it in a bill of materials.

Run it with the Python version, and on the kind of machine, that the bundle is for.
"""

import argparse
import hashlib
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
# Several gigabytes with its CUDA libraries, and the coordinator never imports it.
SITE_ONLY = ("torch",)
SBOM_TOOL = "cyclonedx-bom>=7,<8"


def dependencies(side: str) -> list[str]:
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted: list[str] = project["dependencies"]
    return [each for each in wanted if side == "site" or not each.startswith(SITE_ONLY)]


def pin(bundle: Path) -> None:
    """Write requirements.txt, with each wheel's version and hash."""
    lines = []
    for wheel in sorted((bundle / "wheels").glob("*.whl")):
        name, version = wheel.name.split("-")[:2]
        with wheel.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        lines.append(f"{name}=={version} --hash=sha256:{digest}\n")
    (bundle / "requirements.txt").write_text("".join(lines), encoding="utf-8")


def install(bundle: Path, target: Path) -> Path:
    """As the machine without internet will. Returns the new environment's Python."""
    python = _environment(target)
    offline = "--no-index", "--no-deps", "--require-hashes", "--find-links", bundle / "wheels"
    _pip(python, "install", *offline, "--requirement", bundle / "requirements.txt")
    return python


def build(side: str, bundle: Path, keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tools, wheels = _environment(Path(scratch, "tools")), bundle / "wheels"
        print(f"Gathering wheels in {wheels}", flush=True)
        _pip(tools, "wheel", "--wheel-dir", wheels, "--no-deps", PROJECT)
        _pip(tools, "wheel", "--wheel-dir", wheels, *dependencies(side))
        pin(bundle)

        print("Installing from them alone", flush=True)
        python = install(bundle, keep or Path(scratch, "trial"))
        _run(python, "-m", "sitecal", "--version")

        print(f"Writing {bundle / 'sbom.cdx.json'}", flush=True)
        _pip(tools, "install", SBOM_TOOL)
        about = "--pyproject", PROJECT / "pyproject.toml", "--output-reproducible"
        out = "--output-file", bundle / "sbom.cdx.json"
        _run(tools, "-m", "cyclonedx_py", "environment", python, *about, *out)


def _environment(folder: Path) -> Path:
    venv.create(folder, with_pip=True, symlinks=True)
    return folder / "bin" / "python"


def _pip(python: Path, command: str, *arguments: str | Path) -> None:
    _run(python, "-m", "pip", command, "--quiet", "--disable-pip-version-check", *arguments)


def _run(*command: str | Path) -> None:
    if subprocess.run(command, check=False).returncode:
        sys.exit("That step failed, so the bundle is incomplete. Mend it, and build a new one.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["site", "coordinator"])
    parser.add_argument("out", type=Path, help="a new folder for the bundle")
    parser.add_argument("--keep", type=Path, help="keep the trial installation in this folder")
    given = parser.parse_args()
    if given.out.exists():
        parser.error(f"{given.out} exists, and old wheels would mix with new. Remove it first.")
    build(given.side, given.out, given.keep)


if __name__ == "__main__":
    main()
