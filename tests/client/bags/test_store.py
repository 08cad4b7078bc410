import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sitecal_client.bags import casting, copying
from sitecal_client.bags.features import open_features
from sitecal_client.bags.store import pack
from sitecal_shared.errors import SitecalError
from sitecal_shared.limits import MAX_BAG_TILES, MAX_WIDTH
from tests.client.bags.files import tiles, write_h5, write_pt


def packed(root, slides=("S1",)):
    return pack(open_features(root / "in"), slides, root / "out")


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.integers(1, 9))
def test_the_store_holds_each_bag_and_its_moments(tmp_path_factory, counts, width):
    root = tmp_path_factory.mktemp("bags")
    bags = {f"S{9 - i}": tiles(count, width, seed=i) for i, count in enumerate(counts)}
    for slide, values in bags.items():
        write_h5(root / "in" / f"{slide}.h5", values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copying, "_WINDOW_VALUES", 50)  # many windows, and so many threads
        store = packed(root, list(bags))
    assert (store.slides, store.width) == (tuple(bags), width)
    assert isinstance(store.tiles, np.memmap)
    for index, values in enumerate(bags.values()):
        stored = values.astype(np.float16).astype(np.float64)
        np.testing.assert_array_equal(store.bag(index), stored)
        np.testing.assert_allclose(store.means[index], stored.mean(axis=0))
        np.testing.assert_allclose(store.mean_squares[index], (stored**2).mean(axis=0))


def appended(path, values):
    """Batches of one-row chunks with coordinates between them, as CLAM and TRIDENT write."""
    path.parent.mkdir()
    with h5py.File(path, "w") as file:
        for name, width in (("features", values.shape[1]), ("coords", 2)):
            file.create_dataset(name, (0, width), "f4", maxshape=(None, width), chunks=(1, width))
        for start in range(0, len(values), 100):
            batch = values[start : start + 100]
            for name, rows in (("features", batch), ("coords", batch[:, :2])):
                file[name].resize(start + len(rows), axis=0)
                file[name][start:] = rows
            file.flush()


def after_a_user_block(path, values):
    path.parent.mkdir()
    with h5py.File(path, "w", userblock_size=512) as file:
        file["features"] = values


def linked(path, values):
    write_h5(path.with_name(".elsewhere"), values)
    with h5py.File(path, "w") as file:
        file["features"] = h5py.ExternalLink(".elsewhere", "features")


def in_the_latest_format(path, values):
    path.parent.mkdir()
    with h5py.File(path, "w", libver="latest") as file:
        rows = file.create_dataset(
            "features", values.shape, "f4", maxshape=(700, None), chunks=(7, 512)
        )
        for start in (350, 0):  # so that the file's order is not the rows'
            rows[start : start + 350] = values[start : start + 350]
            file.flush()


LAYOUTS = {
    "linked.h5": linked,
    "latest.h5": in_the_latest_format,
    "appended.h5": appended,
    "user-block.h5": after_a_user_block,
    "chunks-of-rows.h5": lambda path, x: write_h5(path, x, chunks=(64, 512)),
    "chunks-of-columns.h5": lambda path, x: write_h5(path, x, chunks=(64, 100)),
    "compressed.h5": lambda path, x: write_h5(path, x, chunks=(64, 512), compression="gzip"),
    "big-endian.h5": lambda path, x: write_h5(path, x.astype(">f8")),
    "batched.h5": lambda path, x: write_h5(path, x[None], compression="lzf"),
    "plain.pt": write_pt,
    "legacy.pt": lambda path, x: write_pt(path, x, _use_new_zipfile_serialization=False),
    "transposed.pt": lambda path, x: write_pt(path, np.asfortranarray(x)),
    "bfloat16.pt": lambda path, x: write_pt(path, torch.tensor(x).bfloat16()),
    "dictionary.pt": lambda path, x: write_pt(path, {"features": torch.tensor(x).requires_grad_()}),
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("large", [0, 1 << 27])
def test_every_layout_gives_the_same_tiles(tmp_path, monkeypatch, name, large):
    monkeypatch.setattr(casting, "_WORTH_IMPORTING_TORCH", large)
    values = np.round(tiles(700, 512) * 16) / 16  # exact in every type, and over one block
    LAYOUTS[name](tmp_path / "in" / name, values)
    np.testing.assert_array_equal(packed(tmp_path, [name]).tiles, values)


def test_large_cohorts_round_as_small_ones_do_and_leave_torch_its_threads(tmp_path, monkeypatch):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    values = np.stack([ties, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)], axis=1)
    write_h5(tmp_path / "in" / "S1.h5", values)
    write_h5(tmp_path / "in" / "S2.h5", values * 2)
    monkeypatch.setattr(casting, "_WORTH_IMPORTING_TORCH", 0)
    threads = torch.get_num_threads()
    assert packed(tmp_path).tiles.tobytes() == values.astype(np.float16).tobytes()
    with pytest.raises(SitecalError, match="beyond"):
        packed(tmp_path, ["S2"])
    with ThreadPoolExecutor() as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == threads


def test_a_slide_level_vector_is_one_tile(tmp_path):
    write_h5(tmp_path / "in" / "S1.h5", np.arange(4.0))
    write_h5(tmp_path / "in" / "S2.h5", np.arange(4.0), compression="gzip")
    assert packed(tmp_path, ["S1", "S2"]).tiles.tolist() == [[0, 1, 2, 3]] * 2


def test_a_large_mean_does_not_swamp_the_variance(tmp_path):
    write_h5(tmp_path / "in" / "S1.h5", 1000 + tiles(50_000, 4))
    store = packed(tmp_path)
    exact = np.var(store.tiles, axis=0, dtype=np.float64)
    np.testing.assert_allclose(store.mean_squares[0] - store.means[0] ** 2, exact, rtol=1e-7)


def test_t8_one_error_names_every_bad_bag(tmp_path):
    folder = tmp_path / "in"
    good = [write_h5(folder / f"good{i}.h5", tiles()).stem for i in range(2)]
    with_nan = tiles()
    with_nan[3] = np.nan
    bad = {write_h5(folder / f"nan{i}.h5", with_nan): "NaN" for i in range(7)} | {
        write_h5(folder / "empty.h5", np.zeros((0,))): "no tiles",
        write_pt(folder / "empty2.pt", np.zeros((0, 8))): "no tiles",
        write_h5(folder / "wide.h5", tiles(width=9)): "width 9, where the rest have 8",
        write_h5(folder / "huge.h5", tiles() * 1e6): "beyond ±65,504",
        write_h5(folder / "coords.h5", tiles(), "coords"): "coordinates but no features",
        write_h5(folder / "cube.h5", np.ones((2, 2, 8))): "shape (2, 2, 8)",
        write_h5(folder / "text.h5", np.array([b"a"])): "not numbers",
        write_h5(folder / "unwritten.h5", None, shape=(5, 8), dtype="f4"): "never written",
        write_h5(folder / "part.h5", None, shape=(5, 8), dtype="f4", chunks=True): "partly",
        write_h5(folder / "cut.h5", tiles(500)): "cut off",
        write_pt(folder / "cut2.pt", tiles(500)): "cut off",
    }
    for cut in folder.glob("cut*"):
        os.truncate(cut, 9000)
    with pytest.raises(SitecalError, match=f"{len(bad)} of {len(bad) + 2}") as refusal:
        packed(tmp_path, [*(path.stem for path in bad), *good])
    lines = str(refusal.value).splitlines()
    for path, cause in bad.items():
        assert any(f"'{path.stem}'" in line and cause in line for line in lines), path
    assert list((tmp_path / "out").iterdir()) == []


def test_values_that_would_all_round_to_zero_are_refused(tmp_path):
    write_h5(tmp_path / "in" / "S1.h5", tiles() * 1e-9)
    with pytest.raises(SitecalError, match="too near zero"):
        packed(tmp_path)


def test_no_pickle_is_executed(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_pt(tmp_path / "in" / "S1.pt", Maker())
    with pytest.raises(SitecalError, match="not a plain tensor"):
        packed(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("shape", [(MAX_BAG_TILES, 1), (1, MAX_WIDTH)])
def test_limits_from_both_sides(tmp_path, shape):
    write_h5(tmp_path / "in" / "at.h5", np.ones(shape, np.float16))
    write_h5(tmp_path / "in" / "over.h5", np.ones([n + (n > 1) for n in shape], np.float16))
    assert packed(tmp_path, ["at"]).tiles.shape == shape
    with pytest.raises(SitecalError, match=f"limit of {max(shape):,}"):
        packed(tmp_path, ["over"])


def test_a_store_is_reused_until_a_file_changes(tmp_path):
    path = write_h5(tmp_path / "in" / "S1.h5", tiles())
    first = packed(tmp_path)
    assert packed(tmp_path).tiles.filename.stat() == first.tiles.filename.stat()

    (tmp_path / "out" / "notes").mkdir()
    os.utime(write_h5(path, tiles() + 1), ns=(0, 0))
    np.testing.assert_allclose(packed(tmp_path).tiles, first.tiles + 1, atol=0.01)
    assert sorted(entry.name[:5] for entry in (tmp_path / "out").iterdir()) == ["bags-", "notes"]


@pytest.mark.parametrize("name", ["tiles.f16", "index.npz", "manifest.json"])
@pytest.mark.parametrize("damage", [lambda old: bytes(len(old)), lambda old: old[:10]])
def test_a_damaged_store_is_made_again(tmp_path, name, damage):
    write_h5(tmp_path / "in" / "S1.h5", tiles())
    path = packed(tmp_path).tiles.filename.with_name(name)
    path.write_bytes(damage(path.read_bytes()))
    np.testing.assert_array_equal(packed(tmp_path).tiles, tiles().astype(np.float16))


def test_a_file_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch):
    path, reserve = write_h5(tmp_path / "in" / "S1.h5", tiles()), copying._reserve

    def overwrite_and_reserve(*arguments):
        write_h5(path, tiles(9))
        reserve(*arguments)

    monkeypatch.setattr(copying, "_reserve", overwrite_and_reserve)
    with pytest.raises(SitecalError, match="changed while"):
        packed(tmp_path)


def test_a_full_disk_keeps_the_last_store(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    for slide in ("S1", "S2"):
        write_h5(tmp_path / "in" / f"{slide}.h5", tiles())
    kept = packed(tmp_path).tiles.filename.parent
    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    with pytest.raises(SitecalError, match="No space left"):
        packed(tmp_path, ["S1", "S2"])
    assert list((tmp_path / "out").iterdir()) == [kept]


def test_bags_import_without_flower_or_calamine():
    code = (
        "import sys; sys.modules.update(flwr=None, python_calamine=None, torch=None);"
        "from sitecal_client.bags import features, store, vectors"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("cohort", "features", "count"),
    [
        ("kidney", "features", 905),
        ("lung", "features", 958),
        ("pan-cancer", "features.parquet", 8056),
    ],
)
def test_real_cohorts(real_data, tmp_path, cohort, features, count):
    slides = pd.read_csv(real_data / cohort / "cases.csv")["slide_id"].tolist()
    store = pack(open_features(real_data / cohort / features), slides, tmp_path)
    assert store.means.shape == (count, 192)


def test_real_stamp_files(real_data, tmp_path):
    files = sorted((real_data / "feature-files" / "stamp").iterdir())
    store = pack(open_features(files[0].parent), [file.name for file in files], tmp_path)
    with h5py.File(files[1]) as file:
        np.testing.assert_array_equal(store.bag(1), file["feats"])
    assert (store.record.space.encoder, store.record.tool) == ("ctranspath", "stamp")
