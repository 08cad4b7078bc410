import pytest
from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal.demo.slides import write_slide
from sitecal_client.encoders.catalogue import CATALOGUE, DEFAULT_ENCODER
from sitecal_shared.errors import SitecalError
from tests.client.encoders.small import TINY, tiny_weights
from tests.client.slides.scans import OVAL, pixels, scan


def sitecal(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def embed(tmp_path):
    given = ["--encoder", TINY, "--weights", tiny_weights(tmp_path / "w")]
    scan(tmp_path / "in/good.svs")
    write_slide(tmp_path / "in/[red]bare.svs", pixels(OVAL), mpp=None)
    return lambda slides, *more: sitecal(
        "embed", tmp_path / slides, "--out", tmp_path / "out", *given, *more
    )


def test_embed_names_each_slide_that_it_could_not_do(embed):
    done = embed("in")
    assert done.exit_code == 0
    assert "[red]bare.svs (refused): it records no microns per pixel" in done.stderr
    assert "1 refused, 1 embedded. Tiles: 26." in done.stdout
    assert "1 embedded, 1 done earlier" in embed("in", "--mpp", "0.5").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["in/[red]bare.svs"], "No slide could be embedded"),
        (["in", "--mpp", "nan"], "mpp"),
        (["in", "--device", "cuda:99"], "no device 'cuda:99'"),
        (["in", "--encoder", "/models/uni"], "--weights FOLDER"),
        (["in", "--weights", "nowhere"], "has no model.safetensors"),
    ],
)
def test_a_mistake_is_explained(embed, arguments, cause):
    with pytest.raises(SitecalError, match=cause):
        embed(*arguments)


def test_encoders_lists_each_with_its_licence():
    listed = sitecal("encoders").stdout
    assert all(f"\n{name} " in listed for name in CATALOGUE)
    assert "CC-BY-NC-ND-4.0" in listed
    assert DEFAULT_ENCODER in sitecal("embed", "--help").stdout
