"""Synthetic inputs at each stated limit and past it. Each gives the command that reads it."""

import zipfile
from functools import partial

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
import torch
from PIL import Image

from sitecal.demo.scanned import write_random_encoder
from sitecal.demo.slides import write_slide
from sitecal_shared import limits
from tests.client.segmentation.glands import SETTINGS, write_glands
from tests.client.slides.scans import EVERYWHERE, pixels

ROUNDS = "--set=training.rounds=2"


def study(folder, *, sites=3, each=45, classes=2, width=8, groups=0, levels=2, more=0):
    """With a table of vectors. `more` is a number of columns that nothing reads."""
    rng, ids = np.random.default_rng(0), np.arange(sites * each)
    labels = rng.permutation(ids % classes)
    cases = pd.DataFrame({"patient": ids, "slide": ids, "label": labels, "site": ids % sites})
    named = {f"group:g{at}": rng.permutation(ids % levels) for at in range(groups)}
    unread = pd.DataFrame(np.zeros((len(ids), more), np.int8)).add_prefix("gene")
    cases = cases.join([pd.DataFrame(named).astype("str") + "x", unread])
    cases.to_csv(folder / "cases.csv", index=False)
    vectors = (rng.normal(size=(classes, width))[labels] + rng.normal(size=(len(ids), width))) / 2
    features = pd.DataFrame(vectors.astype(np.float32)).add_prefix("f").assign(slide=ids)
    features.to_parquet(folder / "features.parquet")
    return ["simulate", "--cases=cases.csv", "--features=features.parquet", ROUNDS]


def bags(folder, *, tiles=4, width=8, suffix=".h5", head="abmil", filled=True):
    """Slides 0 and 1, which train and calibrate, have `tiles`. Unfilled, they take no disk."""
    study(folder)
    cases = pd.read_csv(folder / "cases.csv")
    cases.assign(split=pd.Series(["train", "calibrate"])).to_csv(folder / "cases.csv", index=False)
    (folder / "bags").mkdir()
    rng = np.random.default_rng(0)
    for slide, label in zip(cases["slide"], cases["label"], strict=True):
        shape = (tiles if slide < 2 else 4, width)
        if slide < 2 and not filled:
            with h5py.File(folder / f"bags/{slide}.h5", "w") as file:
                file.create_dataset("features", shape, np.float16, compression="gzip")
            continue
        values = (rng.standard_normal(shape, np.float32) + np.float32(label)).astype(np.float16)
        if suffix == ".pt":
            torch.save(torch.from_numpy(values), folder / f"bags/{slide}.pt")
        else:
            with h5py.File(folder / f"bags/{slide}.h5", "w") as file:
                file["features"] = values
    return ["simulate", "--cases=cases.csv", "--features=bags", ROUNDS, f"--set=model.head={head}"]


def probabilities(folder, rows, name="p.csv"):
    rng, ids = np.random.default_rng(0), np.arange(rows)
    shares = rng.random(rows).round(6)
    labels = np.where(rng.random(rows) < shares, "b", "a")
    table = pa.table({"patient": ids, "label": labels, "site": ids % 3, "p_b": shares})
    if name.endswith(".parquet"):
        pq.write_table(table, folder / name)
    elif name.endswith(".xlsx"):
        columns = (column.to_pylist() for column in table.columns)
        _workbook(folder / name, map(_row, [table.column_names, *zip(*columns, strict=True)]))
    else:
        table.to_pandas().to_csv(folder / name, index=False)
    return ["calibrate", name]


def _row(values):
    text, number = '<c t="inlineStr"><is><t>{}</t></is></c>', "<c><v>{}</v></c>"
    cells = ((text if isinstance(value, str) else number).format(value) for value in values)
    return f"<row>{''.join(cells)}</row>"


def _workbook(path, rows):
    """Written directly, since openpyxl takes minutes for a full sheet."""
    pd.DataFrame().to_excel(path.with_name("empty.xlsx"))
    sheet = "xl/worksheets/sheet1.xml"
    with zipfile.ZipFile(path.with_name("empty.xlsx")) as empty, _packing(path) as archive:
        for name in set(empty.namelist()) - {sheet}:
            archive.writestr(name, empty.read(name))
        with archive.open(sheet, "w") as file:
            file.write(b"<worksheet><sheetData>")
            for row in rows:
                file.write(row.encode())
            file.write(b"</sheetData></worksheet>")


def _packing(path):
    return zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)


def stray_cell(folder, at):
    rows = [_row(["label", "p_b"]), *(_row(["ab"[row % 2], 0.5]) for row in range(40))]
    _workbook(folder / "p.xlsx", [*rows, f'<row><c r="{at}"><v>1</v></c></row>'])
    return ["calibrate", "p.xlsx"]


def unpacking(folder, name):
    megabytes = limits.MAX_UNPACKED_BYTES // 10**6 + 1
    if name.endswith(".parquet"):
        same = pa.DictionaryArray.from_arrays(np.zeros(megabytes, np.int32), ["x" * 10**6])
        table = pa.table({"label": same, "p_b": np.zeros(megabytes)})
        pq.write_table(table, folder / name, store_schema=False)
    elif name.endswith(".xlsx"):
        _workbook(folder / name, ("<row/>" * 166_667 for _ in range(megabytes)))
    else:
        with _packing(folder / name) as archive, archive.open("p.csv", "w") as file:
            for _ in range(megabytes):
                file.write(b"\n" * 10**6)
    return ["calibrate", name]


def text(folder, content):
    (folder / "p.csv").write_text(content())
    return ["calibrate", "p.csv"]


def long_lists(folder):
    command = study(folder)
    lists = [np.zeros(limits.MAX_WIDTH + 1, np.float32)] * 135
    pq.write_table(pa.table({"slide": range(135), "features": lists}), folder / "features.parquet")
    return command


def study_file(folder, content):
    (folder / "study.toml").write_text(content())
    return [*study(folder), "--study=study.toml"]


def deep_json(folder):
    command = bags(folder)
    with h5py.File(folder / "bags/0.h5", "a") as file:
        file.attrs["sitecal"] = "[" * 500_000
    return command


def folds(folder):
    _, *options = study(folder, each=limits.MAX_FOLDS // 3 + 1)
    return ["validate", *options, "--fold-column=patient"]


def slide(folder, *, tile_um, size):
    """At 1 micron to a pixel, with no smaller level."""
    write_slide(folder / "a.svs", pixels(EVERYWHERE), mpp=1, size=size, downsamples=[1], quality=5)
    return ["embed", "a.svs", f"--encoder={write_random_encoder(folder)}", f"--tile-um={tile_um}"]


def patch(folder, across):
    Image.fromarray(pixels(EVERYWHERE)).resize((across, across)).save(folder / "a.jpg")
    return ["embed", "a.jpg", f"--encoder={write_random_encoder(folder)}"]


def region(folder, across):
    """One test patient's image is that wide."""
    write_glands(folder / "glands").to_csv(folder / "cases.csv", index=False)
    for part in ("images", "masks"):
        path = folder / "glands" / part / "North-test-1-40.png"
        Image.open(path).resize((across, 256), Image.Resampling.NEAREST).save(path)
    (folder / "study.toml").write_text(tomli_w.dumps(SETTINGS))
    return ["simulate", "--cases=cases.csv", "--features=glands", "--study=study.toml"]


def large_model(folder):
    large = ["--set=model.hidden=2048", "--set=model.members=10"]
    return [*bags(folder, width=limits.MAX_WIDTH), *large]


ROWS, COLUMNS, TILES = limits.MAX_TABLE_ROWS, limits.MAX_TABLE_COLUMNS, limits.MAX_BAG_TILES
WIDTH, BYTES = limits.MAX_WIDTH, limits.MAX_SETTINGS_BYTES
GROUPS, LEVELS = limits.MAX_GROUPS, limits.MAX_GROUP_LEVELS
SEQUENCE, READ = limits.MAX_SEQUENCE_TILES, limits.MAX_READ_PIXELS

AT = {
    "small": study,
    "sites": partial(study, sites=limits.MAX_SITES),
    "classes": partial(study, classes=limits.MAX_CLASSES, each=2560, width=64),
    "groups": partial(study, groups=GROUPS, levels=LEVELS, each=2560),
    "rows-csv": partial(probabilities, rows=ROWS),
    "rows-parquet": partial(probabilities, rows=ROWS, name="p.parquet"),
    "rows-xlsx": partial(probabilities, rows=2**20 - 1, name="p.xlsx"),
    "patients": partial(study, sites=4, each=25_000),
    "rows-simulate": partial(study, sites=4, each=ROWS // 4),
    "columns": partial(study, more=COLUMNS - 4),
    "tiles": partial(bags, tiles=TILES, width=128),
    "width": partial(bags, width=WIDTH),
    "width-table": partial(study, width=WIDTH),
    "tile": partial(slide, tile_um=READ, size=(2 * READ, 2 * READ)),
    "patch": partial(patch, across=limits.MAX_PATCH_PIXELS),
    "region": partial(region, across=limits.MAX_REGION_PIXELS),
    "settings": partial(study_file, content=lambda: "#\n" * (BYTES // 2)),
}
# With each, what its refusal must say.
PAST = {
    "sites": (partial(study, sites=limits.MAX_SITES + 1, each=2), "limit is 200"),
    "classes": (partial(study, classes=limits.MAX_CLASSES + 1, each=90), "2 to 256"),
    "groups": (partial(study, groups=GROUPS + 1), "at most 16"),
    "levels": (partial(study, groups=1, levels=LEVELS + 1), "limit is 64"),
    "folds": (folds, "2 to 1,000 folds"),
    "rows-csv": (partial(probabilities, rows=ROWS + 1), "2,000,000 rows"),
    "rows-parquet": (partial(probabilities, rows=ROWS + 1, name="p.parquet"), "2,000,000 rows"),
    "rows-empty": (partial(text, content=lambda: "label,p_b" + "\n" * 10**7), "2,000,000 rows"),
    "columns": (partial(text, content=lambda: "a," * COLUMNS + "a"), "50,000 columns"),
    "line": (partial(text, content=lambda: "a" * (limits.MAX_LINE_CHARACTERS + 1)), "4,000,000"),
    "cells-xlsx": (partial(stray_cell, at="XFD1048576"), "max 100000000"),
    "unpacked-zip": (partial(unpacking, name="p.zip"), "1,000,000,000 bytes"),
    "unpacked-xlsx": (partial(unpacking, name="p.xlsx"), "1,000,000,000 bytes"),
    "unpacked-parquet": (partial(unpacking, name="p.parquet"), "1,000,000,000 bytes"),
    "tiles-h5": (partial(bags, tiles=TILES + 1, filled=False), "1,000,000 tiles"),
    "tiles-pt": (partial(bags, tiles=TILES + 1, suffix=".pt"), "1,000,000 tiles"),
    "sequence": (partial(bags, tiles=SEQUENCE + 1, head="transmil"), "150,000 tiles"),
    "width-h5": (partial(bags, width=WIDTH + 1), "limit of 8,192"),
    "width-pt": (partial(bags, width=WIDTH + 1, suffix=".pt"), "limit of 8,192"),
    "width-table": (partial(study, width=WIDTH + 1, each=1), "8,192"),
    "width-lists": (long_lists, "limit of 8,192"),
    "tile": (partial(slide, tile_um=READ + 1, size=(2 * READ, 2 * READ)), "limit is 4,096"),
    "grid": (partial(slide, tile_um=60, size=(120_001, 120_000)), "limit is 4,000,000"),
    "patch": (partial(patch, across=limits.MAX_PATCH_PIXELS + 1), "limit of 2,048"),
    "region": (partial(region, across=limits.MAX_REGION_PIXELS + 1), "limit of 8,192"),
    "weights": (large_model, "limit is 100,000,000"),
    "settings": (partial(study_file, content=lambda: "#" * (BYTES + 1)), "1,000,000 bytes"),
    "depth-key": (partial(study_file, content=lambda: "a." * 400_000 + "a=1"), "16 levels"),
    "depth-list": (partial(study_file, content=lambda: "a=" + "[" * 900_000), "16 levels"),
    "depth": (partial(study_file, content=lambda: f"a={'[' * 17}{']' * 17}"), "16 levels"),
    "depth-json": (deep_json, "damaged"),
}
