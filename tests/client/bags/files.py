"""Synthetic feature files in each tool's layout."""

import h5py
import numpy as np
import torch


def tiles(count=5, width=8, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)


def write_h5(path, values, name="features", **storage):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset(name, data=values, **storage)
    return path


def write_pt(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(
        torch.from_numpy(content) if type(content) is np.ndarray else content, path, **options
    )
    return path


def write_trident(path, values, encoder="uni_v1", patch_size=256):
    with h5py.File(write_h5(path, values), "a") as file:
        if encoder:
            file["features"].attrs["encoder"] = encoder
        file["coords"] = np.zeros((len(values), 2), np.int64)
        file["coords"].attrs.update(patch_size=patch_size, target_magnification=20)
    return path


def write_stamp(path, values, **attributes):
    with h5py.File(write_h5(path, values.astype(np.float16), "feats"), "a") as file:
        file.attrs.update(attributes)
    return path
