import pytest

from sitecal_client.embedding.recipe import Recipe, Setup
from sitecal_client.embedding.run import embed
from tests.client.encoders.small import TINY, tiny_weights


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    return tiny_weights(tmp_path_factory.mktemp("encoder") / "weights")


@pytest.fixture
def run(tmp_path, weights):
    """Embeds the folder `in` with a tiny encoder, and gives the outcomes by name."""

    def embed_folder(slides="in", out="out", setup=None, **recipe):
        setup = Setup(**{"weights": weights, **(setup or {})})
        done = embed([tmp_path / slides], tmp_path / out, Recipe(encoder=TINY, **recipe), setup)
        return {outcome.name: outcome for outcome in done.outcomes}

    return embed_folder
