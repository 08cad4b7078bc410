"""Each disturbs a deployment that has not begun, and returns the releases that it ends with."""

import random
import shutil
import time
from contextlib import suppress

from sitecal_client.release.manifest import load_manifest
from sitecal_client.release.release import load_release
from sitecal_client.stages.registry import STEPS
from sitecal_shared.errors import SitecalError
from sitecal_shared.protocol.step import Stage
from tests.faults.disk import small_disk
from tests.faults.harness import COORDINATOR, FOURTH, THREE
from tests.small_study import QUICK

LARGEST, VICTIM, _ = THREE
ROUNDS = QUICK["training.rounds"]
# A step, and which of the site's answers to it.
IN_EVERY_STAGE = (
    ("check", 1),
    ("scatter", 1),
    ("train", 2),
    ("tune", 1),
    ("adapt", 1),
    ("freeze", 1),
    ("calibrate", 1),
    ("evaluate", 1),
)
assert [STEPS[step].stage for step, _ in IN_EVERY_STAGE] == list(Stage)


def undisturbed(d):
    d.begin()
    return d.finish()


def held_at(d, points, *, share=0.0, begin=None):
    """Run the study, and pause it at each point while the loop's body runs."""
    traps = (d.relays[VICTIM].trap(step, nth=nth, share=share) for step, nth in points)
    trap = next(traps)
    (begin or d.begin)()
    while trap:
        d.reach(VICTIM, trap)
        following = next(traps, None)  # set now, or the study could run past it
        yield trap
        trap.released.set()
        trap = following


def kill_and_restart(d, name):
    d.kill(name)
    d.relays[VICTIM].reset()
    d.start(name)


def site_killed_in_every_stage(d):
    for _ in held_at(d, IN_EVERY_STAGE):
        kill_and_restart(d, VICTIM)
    return d.finish()


def coordinator_killed_in_every_stage(d):
    for _ in held_at(d, IN_EVERY_STAGE):
        kill_and_restart(d, COORDINATOR)
    releases = d.finish()
    assert len(d.sent(LARGEST, "train")) == ROUNDS + 1  # only the broken round was repeated
    return releases


def all_killed_at_work(d):
    """As in a power cut. A held site is idle, so these kills come just after it is let go."""
    chance = random.Random(0)
    for trap in held_at(d, [("train", 1), ("adapt", 1)]):
        trap.released.set()
        time.sleep(chance.uniform(0.01, 0.05))
        d.kill(*d.folders)
        d.start()
    return d.finish()


def begin_without_the_largest(d):
    d.submit()
    d.start(COORDINATOR, *THREE[1:])
    d.approve(*THREE[1:])
    d.wait("the others' approvals", lambda: d.awaited() == {LARGEST: "offline"})
    assert f"Waits for {LARGEST}, which has never connected" in d.command(COORDINATOR, "status")
    assert not any(d.sent(name, "check") for name in THREE)
    d.start(LARGEST)
    d.approve(LARGEST)


def largest_site_late(d):
    begin_without_the_largest(d)
    return d.finish()


def cut_in_mid_upload(d, cut, *, begin=None):
    for trap in held_at(d, [("train", 2)], share=0.5, begin=begin):
        assert 0.4 < trap.passed_bytes / trap.answer["size_bytes"] <= 0.5
        cut(d.relays[VICTIM], trap)
    releases = d.finish()
    assert [len(d.sent(name, "train")) for name in THREE] == [ROUNDS] * 3
    return releases


def upload_reset(d, *, begin=None):
    return cut_in_mid_upload(d, lambda relay, trap: relay.reset(), begin=begin)


def upload_lost_in_silence(d):
    def black_hole(relay, trap):
        relay.fall_silent()
        trap.released.set()
        d.wait("the site to be missed", lambda: d.awaited() == {VICTIM: "offline"})
        d.wait("the site to notice", lambda: "Cannot reach" in d.log(VICTIM))
        assert len(d.sent(LARGEST, "train")) == 2
        relay.recover()

    return cut_in_mid_upload(d, black_hole)


def site_disk_full_after(d, points, *, from_the_start=False):
    disk = d.stack.enter_context(small_disk(d.folders[VICTIM]))

    def begin_full():
        disk.fill()
        d.submit()
        d.start()
        d.wait("a fault", lambda: d.awaited().get(VICTIM) == "fault")
        assert f"{VICTIM}, which has a full disk" in d.command(COORDINATOR, "status")
        disk.free()
        d.wait("its worklist", lambda: "The worklist is at" in d.log(VICTIM))
        d.approve()

    for trap in held_at(d, points, begin=begin_full if from_the_start else None):
        disk.fill()
        trap.released.set()
        assert f"'{VICTIM}' has a full disk" in d.stopped()
        disk.free()
        if trap.step != "histograms":  # there, it is left to go on by itself
            with suppress(SitecalError):  # as it may have done already, on a busy machine
                d.command(COORDINATOR, "resume", d.study)
    return d.finish()


def site_disk_full(d):
    """As it starts, and when it would store its bags, a round, its pipeline and its release."""
    points = [("offer", 2), ("train", 1), ("guard", 1), ("histograms", 1)]
    return site_disk_full_after(d, points, from_the_start=True)


def coordinator_disk_full(d):
    """When it would store a round, and its results. The second time, it is also killed."""
    disk = d.stack.enter_context(small_disk(d.folders[COORDINATOR]))

    def complaints():
        return d.log(COORDINATOR).count("The study waits until then")

    for number, trap in enumerate(held_at(d, [("train", 2), ("evaluate-test", 1)]), start=1):
        disk.fill()
        trap.released.set()
        d.wait("a complaint", lambda n=number: complaints() >= n)
        assert d.status()["state"] == "running"
        assert "disk has 0 MB free" in d.command(COORDINATOR, "status")
        if number == 2:
            d.kill(COORDINATOR)
            d.start(COORDINATOR)
            d.wait("a restart", lambda: d.log(COORDINATOR).count("coordinator is running") == 2)
        disk.free()
    releases = d.finish()
    assert len(d.sent(VICTIM, "train")) == ROUNDS
    return releases


def back_up(d, name):
    """As the guides say."""
    copy = d.root / f"{name}-backup"
    if name == COORDINATOR:
        d.command(name, "backup", "--out", copy)
    else:
        d.stop(name)
        d.relays[name].reset()
        shutil.copytree(d.folders[name], copy, ignore=shutil.ignore_patterns("bags"))
        d.start(name)


def lose_and_restore(d, name):
    d.kill(name)
    d.relays[VICTIM].reset()
    shutil.rmtree(d.folders[name])
    (d.root / f"{name}-backup").rename(d.folders[name])
    d.start(name)


def restored(d, name, *, lost_at):
    """From a backup of round 2 that the study has since left behind, and from one made after it."""
    actions = iter([back_up, lose_and_restore])
    for _ in held_at(d, [("train", 2), lost_at]):
        next(actions)(d, name)
    releases = d.finish()
    assert len(d.sent(LARGEST, "moments")) == 2  # it had to start over
    exported = export(d, "before")
    back_up(d, name)
    lose_and_restore(d, name)
    assert d.finish() == releases
    assert export(d, "after") == exported
    first = {site: load_release(folder).manifest for site, folder in d.sites.items()}

    # Keys, enrolment and the split key all still work: a new study makes the same models.
    d.submit("5ca1ab1e0002")
    d.approve()
    assert set(d.finish().values()).isdisjoint(releases.values())
    for site, folder in d.sites.items():
        assert load_manifest(folder).pipeline_sha256 == first[site].pipeline_sha256
    return releases


def export(d, name):
    d.command(COORDINATOR, "export", d.study, "--out", d.root / name)
    return {path.name: path.read_bytes() for path in (d.root / name).iterdir()}


def site_restored(d):
    return restored(d, VICTIM, lost_at=("train", 3))  # rounds 2 again, 3 and 4


def coordinator_restored(d):
    return restored(d, COORDINATOR, lost_at=("calibrate", 1))


def drop_fourth_site(d, step, nth):
    """Needs all four sites. The other three go on only after they approve and consent."""
    gone = FOURTH.name
    trap = d.relays[gone].trap(step, nth=nth)
    d.begin()
    d.reach(gone, trap)
    d.kill(gone)
    d.relays[gone].reset()
    d.wait("it to be missed", lambda: d.awaited() == {gone: "offline"})
    d.command(COORDINATOR, "exclude", d.study, gone)
    d.approve(*THREE)
    assert "nearly identical sum" in d.stopped()
    d.approve(*THREE, options=["--allow-changed-cohort"])
    releases = d.finish()
    assert all(set(load_manifest(d.sites[name]).sites) == set(THREE) for name in THREE)
    return releases


def site_dropped_before_training(d):
    return drop_fourth_site(d, "moments", 1)


def site_dropped_in_training(d):
    """Its first round stays in the model, so no undisturbed run ends in these releases."""
    releases = drop_fourth_site(d, "train", 2)
    assert [len(sum_["cohort"]) for sum_ in d.sent(LARGEST, "train")] == [4, 4, 3, 3, 3]
    return releases
