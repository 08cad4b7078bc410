import os
import socket
from dataclasses import replace

import huggingface_hub
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from sitecal_client.encoders.catalogue import CATALOGUE, find_encoder
from sitecal_client.encoders.loading import load_encoder
from sitecal_client.encoders.networks import timm_architecture
from sitecal_shared.errors import SitecalError
from tests.client.encoders.small import TINY, tiny_weights

TIMM_VITS = [
    entry
    for entry in CATALOGUE.values()
    if entry.architecture.startswith("vit") and not entry.slide_encoder
]
TILES = torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))


def name_of(encoder):
    return encoder.name


@pytest.mark.parametrize("encoder", TIMM_VITS, ids=name_of)
def test_each_architecture_has_its_published_size(encoder):
    with torch.device("meta"):
        model = timm_architecture(encoder)
    assert round(sum(map(torch.numel, model.parameters())) / 1e6) == encoder.million_weights
    assert model.num_features * (2 if encoder.pooling == "cls+mean" else 1) == encoder.width


@pytest.mark.parametrize("encoder", TIMM_VITS, ids=name_of)
def test_each_timm_encoder_loads_and_pools_as_published(encoder, tmp_path):
    small = {"depth": 1, "embed_dim": 48, "num_heads": 2}
    encoder = replace(encoder, arguments={**encoder.arguments, **small})
    model = timm_architecture(encoder).eval()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    tokens = model.forward_features(TILES)
    expected = tokens[:, 0]
    if first_patch := {"virchow": 1, "virchow2": 5}.get(encoder.name):
        expected = torch.cat([expected, tokens[:, first_patch:].mean(1)], 1)
    torch.testing.assert_close(load_encoder(encoder, weights=tmp_path).network(TILES), expected)


def test_resnet50_stops_after_its_third_stage(tmp_path):
    model = timm.create_model("resnet50").eval()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    tiles = TILES[..., :64, :64]
    expected = model.forward_intermediates(tiles, indices=[3], intermediates_only=True)[0]
    vectors = load_encoder(CATALOGUE["resnet50"], weights=tmp_path).network(tiles)
    assert vectors.shape == (2, 1024)
    torch.testing.assert_close(vectors, expected.mean(dim=(2, 3)))


@pytest.mark.parametrize("name", ["phikon", "phikon-v2", "midnight"])
def test_each_transformers_encoder_gives_its_class_token(name, tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    if name == "phikon":
        model = transformers.ViTModel(transformers.ViTConfig(**sizes), add_pooling_layer=False)
    else:
        config = transformers.Dinov2Config(**sizes, use_swiglu_ffn=name == "midnight")
        model = transformers.Dinov2Model(config)
    model.eval().save_pretrained(tmp_path)
    network = load_encoder(CATALOGUE[name], weights=tmp_path).network
    torch.testing.assert_close(network(TILES), model(TILES).last_hidden_state[:, 0])
    assert len(network.blocks()) == 1

    state = load_file(tmp_path / "model.safetensors")
    save_file({k: v for k, v in state.items() if "cls" not in k}, tmp_path / "model.safetensors")
    with pytest.raises(SitecalError, match=r"they lack .*cls_token"):
        load_encoder(CATALOGUE[name], weights=tmp_path)


def test_weights_that_do_not_fit_are_refused(tmp_path):
    folder = tiny_weights(tmp_path / "w", change=lambda state: state.pop("norm.bias"))
    with pytest.raises(SitecalError, match=r"norm\.bias"):
        load_encoder(find_encoder(TINY), weights=folder)
    save_file({"other": torch.zeros(1)}, folder / "model.safetensors")
    with pytest.raises(SitecalError, match="not uni's weights"):
        load_encoder(CATALOGUE["uni"], weights=folder)


def test_a_checkpoints_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"weight": Trap()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(SitecalError, match="Cannot load uni"):
        load_encoder(CATALOGUE["uni"], weights=tmp_path)
    assert not (tmp_path / "ran").exists()


def test_the_digest_follows_the_weights_and_not_their_file(tmp_path):
    def digest(folder):
        return load_encoder(find_encoder(TINY), weights=folder).weights_sha256

    before = digest(folder := tiny_weights(tmp_path / "a"))
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert digest(folder) == before
    assert digest(tiny_weights(tmp_path / "b", change=lambda s: s["norm.bias"].add_(1))) != before


@pytest.mark.parametrize(
    ("spelling", "name", "repository"),
    [
        ("UNI_v2", "uni2", "MahmoodLab/UNI2-h"),
        ("hf-hub:paige-ai/Virchow2", "virchow2", "paige-ai/Virchow2"),
        ("MahmoodLab/conchv1_5", "conch1.5", "MahmoodLab/TITAN"),
        ("MahmoodLab/TITAN", "titan", "MahmoodLab/TITAN"),
        ("timm/resnet50.tv_in1k", "resnet50", "timm/resnet50.tv_in1k"),
        ("resnet18.a1_in1k", "resnet18.a1_in1k", "timm/resnet18.a1_in1k"),
        ("someone/uni", "uni", "someone/uni"),
    ],
)
def test_an_encoder_is_found_by_any_of_its_names(spelling, name, repository):
    encoder = find_encoder(spelling)
    assert (encoder.name, encoder.repository) == (name, repository)


def test_every_entry_is_found_by_the_name_that_bags_record():
    assert all(find_encoder(name) is entry for name, entry in CATALOGUE.items())


def test_w7_without_a_network_the_error_says_how_to_bring_the_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as deaf:  # ours, and never listening
        deaf.bind(("127.0.0.1", 0))
        api = huggingface_hub.HfApi(endpoint=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        monkeypatch.setattr(huggingface_hub, "model_info", api.model_info)
        with pytest.raises(SitecalError, match=r"(?s)hf download timm/resnet18.*--weights"):
            load_encoder(find_encoder("timm/resnet18.a1_in1k"))
        loaded = load_encoder(find_encoder("timm/tiny"), weights=tiny_weights(tmp_path / "w"))
    assert loaded.network(TILES).shape == (2, 32)


def test_one_timm_models_weights_never_go_by_anothers_name(tmp_path):
    with pytest.raises(SitecalError, match="holds a vit_tiny_patch16_224, not a resnet34"):
        load_encoder(find_encoder("timm/resnet34.a1_in1k"), weights=tiny_weights(tmp_path / "w"))
