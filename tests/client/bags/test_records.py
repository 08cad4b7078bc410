import json

import pytest

from sitecal_client.bags.features import open_features
from sitecal_client.bags.records import encoder_name
from sitecal_client.bags.store import pack
from sitecal_shared.errors import SitecalError
from sitecal_shared.extraction import FeatureSpace
from tests.client.bags.files import tiles, write_h5, write_stamp, write_trident


def record_of(folder, **declared):
    source = open_features(folder)
    return pack(source, list(source.held()), folder / ".store", declared=declared).record


def test_each_encoder_has_one_name_of_its_own():
    encoders = [
        ("uni_v1", "uni", "MahmoodLab/UNI", "STAMP-extract-1.1.1_mahmood-uni-56ef09b4"),
        ("uni_v2", "uni2", "MahmoodLab/UNI2-h"),
        ("conch_v1", "conch", "mahmood-conch-0123abcd"),
        ("conch_v15", "conch1_5", "MahmoodLab/conchv1_5"),
        ("hoptimus0", "h-optimus-0"),
        ("hoptimus1", "H-optimus-1"),
        ("ours-0123abcd", "/home/ann/Ours-0123abcd"),
        ("ours-4567abcd",),
    ]
    names = [set(map(encoder_name, spellings)) for spellings in encoders]
    assert [len(found) for found in names] == [1] * len(encoders)
    assert len(set.union(*names)) == len(encoders)


@pytest.mark.parametrize("size", ["tile_size", "tile_size_um"])
def test_trident_and_stamp_agree_on_one_feature_space(tmp_path, size):
    write_trident(tmp_path / "a" / "S1.h5", tiles(), "uni_v2", patch_size=512)
    write_stamp(tmp_path / "b" / "S1.h5", tiles(), extractor="uni2", **{size: 256.0})
    expected = FeatureSpace(encoder="uni2", width=8, tile_um=256)
    assert record_of(tmp_path / "a").space == record_of(tmp_path / "b").space == expected


def test_t10_different_encoders_of_equal_width(tmp_path):
    write_trident(tmp_path / "a" / "S1.h5", tiles(), "uni_v1")
    write_trident(tmp_path / "b" / "S2.h5", tiles(), "phikon_v2")
    here, there = record_of(tmp_path / "a").space, record_of(tmp_path / "b").space
    assert here.differences(there) == ["encoder uni against phikon-v2"]
    with pytest.raises(SitecalError, match=r"(?s)uni: 'S1\.h5'.*phikon-v2: 'S2\.h5'"):
        record_of(tmp_path)


def test_slide_level_trident_files_take_the_encoder_from_their_folder(tmp_path):
    write_trident(tmp_path / "slide_features_titan" / "S1.h5", tiles()[0], encoder=None)
    assert record_of(tmp_path).space.encoder == "titan"


def test_stamp_1_keeps_its_settings_beside_the_files(tmp_path):
    write_stamp(tmp_path / "S1.h5", tiles(), extractor="STAMP-extract-1.1.1_mahmood-uni-56ef09b4")
    assert record_of(tmp_path).space.tile_um is None
    (tmp_path / "info.json").write_text(json.dumps({"microns": 256, "normalized": True}))
    space = record_of(tmp_path).space
    assert (space.tile_um, space.stain_normalisation) == (256, "macenko")


def test_a_declaration_fills_gaps_but_never_overrules(tmp_path):
    write_trident(tmp_path / "S1.h5", tiles())
    write_h5(tmp_path / "S2.h5", tiles())
    with pytest.raises(SitecalError, match=r"(?s)not recorded: 'S2\.h5'.*declare the encoder"):
        record_of(tmp_path)
    declared = {"encoder": "UNI", "tile_um": 128, "tool": "TRIDENT", "pooling": "CLS"}
    assert record_of(tmp_path, **declared).space.pooling == "cls"
    with pytest.raises(SitecalError, match=r"(?s)declared tile_um is 256.*128\.0: 'S1"):
        record_of(tmp_path, **declared | {"tile_um": 256})


@pytest.mark.parametrize("declared", [{"encodr": "uni"}, {"tile_um": "big"}, {"tile_um": -1}])
def test_a_faulty_declaration_is_named(tmp_path, declared):
    write_h5(tmp_path / "S1.h5", tiles())
    with pytest.raises(SitecalError, match=next(iter(declared))):
        record_of(tmp_path, **declared)
