"""What a user can read out of stored folders, by the documented commands."""

from pathlib import Path

from typer.testing import CliRunner

from sitecal.cli.main import app

ARCHIVES = Path(__file__).parent
PASSWORD = "correct horse battery"
STUDY = "Stored study"


def command(*words, typed=None, env=None):
    done = CliRunner(env=env).invoke(app, list(map(str, words)), typed, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def embed(root, out):
    given = root / "slide.svs", "--encoder", root / "encoder"
    return command("embed", *given, "--device", "cpu", "--out", out)


def read_out(root, out):
    """Writes tables and masks into `out`, which every later version must agree with."""
    out.mkdir()
    new = "--cases", root / "new/cases.csv", "--features", root / "new/features"
    pretrained = {"SITECAL_SLIDE_ENCODER": str(root / "pretrained")}
    for site in [root / "site", *sorted(root.glob("models/*"))]:
        answer = out / f"predict-{site.name}.csv"
        command("site", "predict", "--dir", site, *new, "--out", answer, env=pretrained)
    for model in sorted(root.glob("images/*")):
        new = "--cases", model / "new.csv", "--features", model / "new"
        command(
            "site", "predict", "--dir", model / "site", *new, "--out", out / f"{model.name}.csv"
        )
    for name in ("cases", "audit", "ledger"):
        command("site", name, "--dir", root / "site", "--out", out / f"{name}.csv")
    using = "--using", root / "calibrated", root / "probabilities.csv"
    command("calibrate", *using, "--out", out / "calibrate.csv")
