"""Processor time of every page, download and API reading, and of writing a study's report.

A small synthetic study stands beside a large one: python -m tests.bench.pages [--cases 11000]
"""

import argparse
import os
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import h5py

from sitecal_client.daily.audit import audit_queue
from sitecal_client.daily.diagnoses import record_diagnoses
from sitecal_server.export import results_files
from sitecal_shared.study import Study
from tests.client.daily.ward import Ward
from tests.client.worklist.scenes import grid, own_study, worklist
from tests.long_names import CLASSES, SITES
from tests.server.dashboard.scenes import Scene
from tests.shared.report.large import large_results, large_sizes, large_study
from tests.web import Person, program

DISTINCT = 200
REPEATS = 5
FILES = ("report.html", "results.json", "publication.csv", "forest.svg", "forest.pdf")
QUERIES = (
    *("/?page=last", "/?show=refer", "/?sort=patient&descending=false", "/?sort=confidence"),
    *("/?search=p001", "/?search=p"),
)


def milliseconds(work):
    start = time.process_time()
    work()
    return 1000 * (time.process_time() - start)


def fill(ward, cases, parent):
    """Through the real watcher. A tenth are audited, and all but 20 of those are diagnosed."""
    ward.set(watch__audit_share=0.1)
    labels = [ward.scan(f"../{number}") for number in range(DISTINCT)]
    for number in range(DISTINCT):
        with h5py.File(parent / f"{number}.h5", "a") as file:
            file["coords"] = grid(len(file["features"]))
        os.utime(parent / f"{number}.h5", (0, 0))  # so that they arrive in the list's order
    rng = random.Random(0)
    for number in range(cases):
        patient, drawn = f"p{number:05}", rng.randrange(DISTINCT)
        (ward.features / f"s{number}.h5").hardlink_to(parent / f"{drawn}.h5")
        ward.rows.append((patient, f"s{number}"))
        ward.truth[patient] = labels[drawn]
    ward.save_list()
    ward.settle()
    answered = [case.patient for case in audit_queue(ward.store, limit=None)][:-20]
    record_diagnoses(ward.store, {name: ward.truth[name] for name in answered}, actor="bench")
    ward.restart()  # or the collector would walk the watcher's memory of every case


def requests(served, fields, more=()):
    """Each route that reads, with its path filled from `fields`. A file is timed only once."""
    person = Person(served.url, "administrator")
    by_token = program(served.web, served.url, "administrator")
    routes = [route.path for route in served.web.fastapi.routes if route.methods == {"GET"}]
    paths = [path for path in routes if f"/api/v1{path}" in routes and "{file}" not in path]
    for path in (*paths, *more):
        if path.endswith(".geojson"):  # only for bags that sitecal embedded
            continue
        address = path.format(**fields) + f"?slide={fields.get('slide')}" * ("}/" in path)
        for name, client in {path: person, f"API {path}": by_token}.items():
            if client is person or "." not in path:
                yield name, lambda c=client, a=address: c.get(a).raise_for_status()


def at_a_site(stack, root, classes, cases):
    source, patients = own_study(root, SITES[0], classes, 600)
    ward = Ward(source, root, patients)
    fill(ward, cases, root)
    case, slide = next((c, s) for p, s in ward.rows if (c := ward.case(p)).prediction)
    served = stack.enter_context(worklist(ward.folder))
    [offered] = served.program().get("/studies").json()["offers"]
    fields = {"case_id": case.id, "slide": slide, "code": offered["code"]}
    found = dict(requests(served, fields, QUERIES))

    def afresh():
        ward.diagnose([audit_queue(ward.store)[0].patient])
        found["/figures"]()

    return found | {"A diagnosis, then /figures": afresh}


def at_the_coordinator(stack, root, classes, sites):
    scene, sizes = stack.enter_context(Scene(root)), large_sizes(sites)
    scene.enrol(*sizes)
    finished = scene.finished(large_study(classes), sizes)
    running = scene.running(Study(classes=CLASSES[:2]))
    files = [f"/results/{{finished}}/{name}" for name in FILES]
    return dict(requests(scene, {"study": running.id, "finished": finished.id}, files))


def reports(_stack, _root, classes, sites):
    results = large_results(classes, sites)
    plain = results.study.model_copy(update={"publication": None})
    both = {"Without": results.model_copy(update={"study": plain}), "With": results}
    return {f"{name} a publication table": partial(results_files, r) for name, r in both.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"cases": 11_000, "classes": 46, "sites": 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--only", nargs="+", choices=("worklist", "dashboard", "report"))
    size = parser.parse_args()
    sizes = (3, 4), (size.classes, size.sites)
    parts = {
        "worklist": (
            at_a_site,
            (CLASSES[:3], 500),
            (large_study(size.classes).classes, size.cases),
        ),
        "dashboard": (at_the_coordinator, *sizes),
        "report": (reports, *sizes),
    }
    print(f"Milliseconds, client included: small, large (at first); medians of {REPEATS} more")
    for part in size.only or parts:
        build, *both = parts[part]
        with ExitStack() as stack:
            roots = [Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in both]
            small, large = (build(stack, r, *own) for r, own in zip(roots, both, strict=True))
            for name in small:
                # In turn, so that other work on the machine falls on both alike.
                turns = [
                    [milliseconds(own[name]) for own in (small, large)] for _ in range(1 + REPEATS)
                ]
                few, many = map(statistics.median, zip(*turns[1:], strict=True))
                first = ", ".join(f"{taken:.0f}" for taken in turns[0])
                print(f"{part} {name}: {few:.0f}, {many:.0f} ({first})", flush=True)


if __name__ == "__main__":
    main()
