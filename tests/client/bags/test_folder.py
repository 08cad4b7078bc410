import pytest

from sitecal_client.bags.features import open_features
from sitecal_client.bags.store import pack
from sitecal_shared.errors import SitecalError
from tests.client.bags.files import tiles, write_h5, write_pt, write_trident

TCGA = "TCGA-A7-A0CD-01Z-00-DX2.609CED8D-5947-4753-A75B-73A8343B47EC"


def folder_of(root, *names):
    """The first file holds one tile, the second two, and so on."""
    for count, name in enumerate(names, 1):
        (write_pt if name.endswith(".pt") else write_h5)(root / "in" / name, tiles(count))
    return open_features(root / "in")


def test_t2_dots_in_names_are_not_extensions(tmp_path):
    source = folder_of(tmp_path, "A.1.h5", "A.2.h5", f"{TCGA}.h5")
    assert [source.open(slide).tiles for slide in ("A.1", "A.2", TCGA)] == [1, 2, 3]
    assert source.match(["A", "A.3"]).missing == ["A", "A.3"]


@pytest.mark.parametrize("file", ["S1.h5", "S1.svs.h5", "pt_files/S1.pt", "S1.H5"])
@pytest.mark.parametrize("slide", ["S1", "S1.svs", "S1.h5", "S1.NDPI", r"D:\scans\S1.ome.tiff"])
def test_t3_extensions_do_not_matter(tmp_path, file, slide):
    assert folder_of(tmp_path, file).match([slide]).found == [slide]


def test_t6_missing_slides_are_listed(tmp_path):
    source = folder_of(tmp_path, "007.h5", "8.h5")
    match = source.require_some(["7", "8", "9"])
    assert (match.found, match.missing) == (["8"], ["7", "9"])
    with pytest.raises(SitecalError, match=r"(?s)table has: '7'.*'007\.h5'"):
        source.require_some(["7"])
    with pytest.raises(SitecalError, match="2 of the slides: '7', '9'"):
        pack(source, ["7", "8", "9"], tmp_path / "out")


def test_two_names_for_one_file_are_refused(tmp_path):
    with pytest.raises(SitecalError, match=r"'S1' and 'S1\.svs'"):
        folder_of(tmp_path, "S1.h5").match(["S1", "S1.svs"])


def test_subfolders_tell_slides_apart(tmp_path):
    source = folder_of(tmp_path, "a/S1.h5", "b/S1.h5", "b/S2.h5")
    assert [source.open(slide).tiles for slide in ("a/S1.h5", r"b\S1", "S2")] == [1, 2, 3]
    assert source.match(["a/S2"]).missing == ["a/S2"]
    with pytest.raises(SitecalError, match=r"'a/S1\.h5', 'b/S1\.h5'"):
        source.match(["S1"])


def test_clam_twins_are_one_slide_and_an_h5_alone_is_unfinished(tmp_path):
    source = folder_of(
        tmp_path, "pt_files/S1.pt", "h5_files/S1.h5", "h5_files/S2.h5", "patches/S1.h5"
    )
    assert source.open("S1").tiles == 1
    for features in (source, open_features(tmp_path / "in" / "h5_files")):
        with pytest.raises(SitecalError, match=r"1 of 2.*\n.*unfinished.*'S2'"):
            pack(features, ["S1", "S2"], tmp_path / "out")


def test_trident_job_folder(tmp_path):
    job = tmp_path / "job" / "20x_256px_0px_overlap"
    write_trident(job / "features_uni_v1" / "S1.h5", tiles())
    assert pack(open_features(job.parent), ["S1"], tmp_path / "out").record.space.encoder == "uni"

    (job / "features_uni_v1" / "S1.h5.lock").touch()
    with pytest.raises(SitecalError, match="unfinished"):
        pack(open_features(job.parent), ["S1"], tmp_path / "out")

    write_trident(job / "features_phikon" / "S1.h5", tiles(), "phikon")
    with pytest.raises(SitecalError, match=r"features_phikon.*features_uni_v1"):
        open_features(job.parent).match(["S1"])


def test_hidden_files_link_loops_and_decomposed_accents(tmp_path):
    write_h5(tmp_path / "Ze\u0301.h5", tiles())
    write_h5(tmp_path / ".snapshot" / "Ze\u0301.h5", tiles())
    (tmp_path / "again").symlink_to(tmp_path)
    assert open_features(tmp_path).match(["Z\u00e9"]).found == ["Z\u00e9"]


def test_paths_that_are_not_features(tmp_path):
    with pytest.raises(SitecalError, match=r"holds no \.h5"):
        open_features(tmp_path)
    with pytest.raises(SitecalError, match="does not exist"):
        open_features(tmp_path / "absent")
    with pytest.raises(SitecalError, match="folder that holds it"):
        open_features(write_h5(tmp_path / "S1.h5", tiles()))
