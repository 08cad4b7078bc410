"""Every command and function, in the order in which their users would need them."""

import os
import re
import shutil
import sys
import time

import h5py
import pandas as pd
import timm
import tomli_w
from safetensors.torch import save_file

import sitecal
from sitecal_client.approvals import Approvals
from sitecal_client.pixels.backbone import FOLDER_VARIABLE
from sitecal_shared.identity.certificates import authority_fingerprint, read_authority
from sitecal_shared.settings_file import with_changes
from tests.bench import commands_inputs as inputs
from tests.client.daily.ward import Ward
from tests.client.encoders.small import TINY, tiny_weights
from tests.client.pixels.patches import TILE_MODEL, write_patches
from tests.client.slides.scans import scan
from tests.deployment import free_port
from tests.server.service.hospitals import Hospitals
from tests.small_study import QUICK

TORCH = 'python -c "import torch"'
PASSWORD = "a long enough password\n"
SETTINGS = [f"--set={key}={value}" for key, value in QUICK.items()]


def is_small(size):
    """What takes no input, or repeats another row's work, is timed only then."""
    return size is inputs.SIZES["small"]


def calibrating(watch, size, folder):
    run, call, frame = watch.command, watch.function, inputs.probabilities(size)
    frame.to_csv(table := folder / "table.csv", index=False)
    if is_small(size):
        watch.process(TORCH, sys.executable, "-c", "import torch")
        for name in ("--help", "presets", "encoders"):
            run(name)
    mix = frame["label"].value_counts().to_dict()
    run("plan", "--mix", ",".join(f"{name}={count}" for name, count in mix.items()))
    run("calibrate", table, "--out", folder / "out")
    run("calibrate --using", folder / "out", table, "--out", folder / "sets.csv")
    call("plan()", sitecal.plan, mix=mix)
    call("calibrate()", sitecal.calibrate, frame)
    calibrated = call("Calibrated.load()", sitecal.Calibrated.load, folder / "out")
    call("Calibrated.predict()", calibrated.predict, frame)
    model, rows = sitecal.ConformalClassifier(classes=size.class_names), frame.filter(like="p_")
    fitting, predicting = (rows, frame["label"]), (rows,)
    for method, arguments, keywords in (
        ("get_params", (), {}),
        ("set_params", (), {"alpha": 0.05}),
        ("fit", fitting, {"sites": frame["site"]}),
        ("conformalize", fitting, {"sites": frame["site"]}),
        ("predict_set", predicting, {"sites": frame["site"]}),
        ("predict", predicting, {"sites": frame["site"]}),
        ("thresholds", size.site_names[:1], {}),
        ("certificate", size.site_names[:1], {}),
    ):
        call(f"ConformalClassifier.{method}()", getattr(model, method), *arguments, **keywords)


def studying(watch, size, folder):
    run, call, cohort = watch.command, watch.function, inputs.write_cohort(size, folder)
    given = "--cases", cohort[0], "--features", cohort[1], *SETTINGS
    run("simulate", *given, "--out", folder / "simulated")
    # Each hospital that is left out costs another study, so only two are.
    given += tuple(f"--not-hospital={name}" for name in size.site_names[2:])
    run("validate", *given, "--out", folder / "validated", "--repeats", "1", "--workers", "1")
    if is_small(size):
        simulation = call("simulate()", sitecal.simulate, *cohort, folder / "s", settings=QUICK)
        call("Simulation.predictions()", simulation.predictions)
        once = {"settings": QUICK, "repeats": 1, "workers": 1}
        once["not_hospitals"] = size.site_names[2:]
        validation = call("validate()", sitecal.validate, *cohort, folder / "v", **once)
        call("Validation.scores()", validation.scores)
        call("revalidate()", sitecal.revalidate, validation.manifest, folder / "r", workers=1)
        run("demo", "--out", folder / "demo")


def slides(watch, size, folder):
    run, first = watch.command, scan(folder / "slides/0.svs")
    for number in range(1, size.slides):
        shutil.copy(first, first.with_stem(str(number)))
    encoder = "--encoder", TINY, "--weights", tiny_weights(folder / "weights")
    run("embed", first.parent, "--out", folder / "bags", *encoder)
    if is_small(size):
        save_file(timm.create_model("test_resnet").state_dict(), folder / "model.safetensors")
        os.environ[FOLDER_VARIABLE] = str(folder)
        run("backbone pin", "test_resnet")
        patches = write_patches(folder / "patches"), folder / "patches"
        site = sitecal.simulate(*patches, folder / "study", settings=TILE_MODEL).sites["North"]
        run("backbone export", "--dir", site, "--out", folder / "encoder")
        run("backbone figures", "--dir", site, "--out", folder / "figures")


def federating(watch, size, folder):
    cohort = inputs.write_cohort(size, folder)
    with Hospitals(folder, cohort, size.site_names) as hospitals:
        site = hospitals.sites[size.site_names[0]]
        hospitals.start()
        hospitals.connect()
        study = hospitals.submit(classes=size.class_names)
        while (view := hospitals.view(study)).state != "finished":
            assert not view.stop, view.stop
            time.sleep(0.5)
        for name in size.site_names:
            hospitals.disconnect(name)
        inputs.lengthen_ledger(site, size.entries)
        inputs.lengthen_audit_log(hospitals.coordinator, size.entries)
        _enrolling(watch, size, folder, hospitals, study)
    _coordinating(watch, size, folder, hospitals.folder, study)
    _daily(watch, size, folder / "ward", site)
    if is_small(size):
        _accounts(watch, "site", site.root)
        _accounts(watch, "coordinator", hospitals.folder.root)


def _enrolling(watch, size, folder, hospitals, study):
    run, home, late = watch.command, hospitals.folder, ("--dir", folder / "late")
    site = hospitals.sites[size.site_names[0]]
    data = "--cases", site.settings().cases, "--features", site.settings().features
    run("coordinator invite", "Late", "--dir", home.root, "--out", folder / "invitation")
    run("site join", folder / "invitation", *late, *data)
    run("site check", "--dir", site.root)
    run("site renew", *late)
    authority = home.tls_files.ca_certificate
    digits = authority_fingerprint(read_authority(authority))
    run("site trust", authority, *late, "--fingerprint", digits)
    run("coordinator admit", study.id, "Late", "--dir", home.root)
    run("coordinator cancel", study.id, "--dir", home.root)
    run("site leave", *late, "--yes")
    hospitals.stop()
    another = hospitals.submit(classes=size.class_names, name="Another", approved=False)
    offered = Approvals(site).receive(another, site.settings())
    digits = "--fingerprint", another.roster.fingerprint, "--allow-changed-cohort"
    run("site approve", offered.code, "--dir", site.root, *digits)


def _coordinating(watch, size, folder, home, study):
    def run(name, *arguments, **keywords):
        watch.command(f"coordinator {name}", *arguments, "--dir", home.root, **keywords)

    address = f"127.0.0.1:{free_port()}"
    watch.command("coordinator init", "--dir", folder / "another", "--address", address)
    run("run", until="The coordinator is running")
    settings = with_changes({"name": "Next", "classes": size.class_names}, QUICK)
    (folder / "study.toml").write_text(tomli_w.dumps(settings))
    run("submit", folder / "study.toml")
    run("status")
    run("exclude", "Next", size.site_names[-1])
    run("cancel", "Next")
    run("resume", "Next")
    run("export", study.id, "--out", folder / "export")
    run("audit")
    run("backup", "--out", folder / "backup")
    run("delete", study.id, "--yes")
    run("revoke", size.site_names[-1])
    run("renew")


def _daily(watch, size, folder, site):
    def run(name, *arguments, **keywords):
        watch.command(f"site {name}", *arguments, "--dir", ward.folder.root, **keywords)

    ward = Ward(site.root, folder, inputs.arrivals(size))
    ward.set(watch__audit_share=0.1)
    patients = ward.arrive(size.cases)
    with h5py.File(ward.features / f"{ward.rows[0][1]}.h5", "r+") as file:
        file["coords"] = [(256 * tile, 0) for tile in range(inputs.TILES)]
    ward.settle()
    diagnoses = [(patient, ward.truth[patient]) for patient in ward.awaiting()]
    pd.DataFrame(diagnoses, columns=["patient", "diagnosis"]).to_csv(folder / "d.csv", index=False)
    run("audit --table", folder / "d.csv")
    for name in ("audit", "status", "cases", "adaptation", "releases", "ledger", "ledger --verify"):
        run(name)
    run("cases --out", folder / "export.csv")
    run("predict", "--cases", ward.list, "--features", ward.features, "--out", folder / "new.csv")
    run("map", patients[0], "--out", folder / "maps")
    run("recalibrate")
    run("forget", patients[1])
    run("run", until="is running")


def _accounts(watch, side, folder):
    def run(name, *arguments, **keywords):
        return watch.command(f"{side} user {name}", *arguments, "--dir", folder, **keywords)

    run("add", "ann", typed=PASSWORD)
    run("password", "ann", typed=PASSWORD)
    run("role", "ann", "administrator")
    token = re.search(r"Token (\S+) has", run("token", "ann"))[1]
    run("list")
    run("revoke-token", token)
    run("remove", "ann")


JOBS = {job.__name__: job for job in (federating, studying, calibrating, slides)}
