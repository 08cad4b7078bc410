"""No two studies differ by little more than a forgotten patient, and a refusal is foreseen."""

import pandas as pd
import pytest
from typer.testing import CliRunner

from sitecal.cli.main import app
from sitecal_client.approvals import Approvals
from sitecal_client.daily.erasure.forget import forget
from sitecal_client.daily.store import Store
from sitecal_client.readiness.inputs import Inputs
from sitecal_client.readiness.outlook import check_guarantee
from sitecal_client.readiness.sums import check_sums
from sitecal_client.site import Site
from sitecal_client.stops import why_stopped
from sitecal_server.asking import SitesFailed
from sitecal_server.federation import Federation
from sitecal_server.rounds.study import run_study
from sitecal_shared.protocol import steps
from sitecal_shared.protocol.faults import Fault
from sitecal_shared.protocol.statistics import Counts
from sitecal_shared.protocol.wire import Reply, pack_request, unpack
from tests.client.worklist.scenes import worklist
from tests.small_study import direct_link, propose, read_table, set_settings, site_folders


@pytest.fixture
def folders(cohort, tmp_path):
    made = site_folders(cohort, tmp_path)
    for folder in made.values():
        set_settings(folder, policy__allow_changed_cohort=False)
    return made


def counted(folders, proposal):
    return int(Federation(direct_link(folders), proposal).sum(Counts())["counts"].sum())


def of_split(folder, proposal, split):
    table = read_table(folder.study(proposal.id).splits)
    return sorted(table["patient"][table["split"] == split])


def command(folder, *arguments):
    done = CliRunner().invoke(app, ["site", *arguments, "--dir", str(folder.root)])
    assert done.exit_code == 0, done.exception
    return " ".join(done.output.split())


def edit_table(folder, change):
    path = folder.root / folder.settings().cases
    change(pd.read_parquet(path)).to_parquet(path)


@pytest.mark.parametrize(
    ("split", "source", "aside", "fewer_train", "consent"),
    [
        ("train", "train", 10, 11, True),
        ("tune", "train", 11, 11, False),
        ("calibrate", "calibrate", 10, 0, False),
    ],
)
def test_others_are_set_aside_with_a_forgotten_patient(
    folders, split, source, aside, fewer_train, consent
):
    north, first = folders["North"], propose(folders)
    set_settings(north, policy__allow_changed_cohort=consent)
    before = counted(folders, first)
    forget(Store(north), of_split(north, first, split)[0])

    second = propose(folders, seed=1)
    assert f"leaves out {aside} patients" in check_sums(Inputs(north, second.id)).text
    assert counted(folders, second) == before - fewer_train
    chosen = of_split(north, second, "aside")
    assert len(chosen) == aside and set(chosen) <= set(of_split(north, first, source))

    third = propose(folders, seed=2)
    assert counted(folders, third) == before - fewer_train
    assert of_split(north, third, "aside") == chosen


def test_a_study_with_patients_aside_finishes_and_resumes_with_the_same(folders):
    north, first = folders["North"], propose(folders)
    counted(folders, first)
    said = command(north, "forget", of_split(north, first, "train")[0])
    assert said.index("could subtract them") < said.index("Erased.")

    second = propose(folders, seed=1)
    assert "10 set aside" in check_guarantee(Inputs(north, second.id)).text
    run_study(direct_link(folders), second)
    chosen = of_split(north, second, "aside")
    assert not set(chosen) & set(read_table(north.predictions)["patient"])

    site, step = Site(north), steps.Check(proposal=second, resuming=True)
    assert not unpack(site.handle(pack_request(step, job="0" * 32, counter=0)), Reply)[0].fault
    assert site.session.patients.ids(site.session.rows("aside")) == chosen


def test_no_consent_helps_where_too_few_are_left_to_set_aside(folders):
    def five_test(table):
        tested = table["patient"][table["split"] == "test"].unique()
        return table[~table["patient"].isin(tested[5:])]

    edit_table(folders["North"], five_test)
    north, first = folders["North"], propose(folders)
    counted(folders, first)
    forget(Store(north), of_split(north, first, "test")[0])
    set_settings(north, policy__allow_changed_cohort=True)

    second = propose(folders, seed=1)
    foreseen = check_sums(Inputs(north, second.id))
    with pytest.raises(SitesFailed) as failure:
        counted(folders, second)
    assert failure.value.faults == {"North": Fault.REPEATED_SUM}
    said = north.last_error.read_text()
    assert "add 10 more test patient(s)" in said and "--allow-changed-cohort" not in said
    assert foreseen.status == "failed" and said in foreseen.text


def test_a_refusal_is_foreseen_and_then_shown_until_the_study_goes_on(folders):
    north, first = folders["North"], propose(folders)
    counted(folders, first)
    assert check_sums(Inputs(north, propose(folders, seed=2).id)).status == "ok"
    gone = of_split(north, first, "train")[:3]
    edit_table(north, lambda table: table[~table["patient"].isin(gone)])

    second, cure = propose(folders, seed=1), "add 8 more training patient(s)"
    foreseen = check_sums(Inputs(north, second.id))
    assert foreseen.status == "failed" and cure in foreseen.text
    with pytest.raises(SitesFailed):
        counted(folders, second)
    offered = Approvals(north).find(second.id)
    assert cure in command(north, "status")
    assert command(north, "approve").count("stopped here") == 1
    with worklist(north) as served:
        assert cure in served.program().get(f"/studies/{offered.code}").json()["stopped"]

    digits = "--fingerprint", second.roster.fingerprint
    command(north, "approve", second.id, "--allow-changed-cohort", *digits)
    assert check_sums(Inputs(north, second.id)).status == "ok"
    counted(folders, second)
    assert why_stopped(north, offered) is None


def test_one_refusal_names_every_split_that_differs_too_little(folders):
    north, first = folders["North"], propose(folders)
    counted(folders, first)
    gone = [*of_split(north, first, "train")[:1], *of_split(north, first, "calibrate")[:3]]
    edit_table(north, lambda table: table[~table["patient"].isin(gone)])
    said = check_sums(Inputs(north, propose(folders, seed=1).id)).text
    assert "add 10 more training patient(s)" in said
    assert said.count("fall short too") == 1
    assert "calibration patients fall short too: 8 more" in said


def test_a_change_of_sites_is_foreseen(folders):
    counted(folders, propose(folders))
    fewer = {name: folder for name, folder in folders.items() if name != "East"}
    foreseen = check_sums(Inputs(folders["North"], propose(fewer, seed=1).id))
    assert foreseen.status == "warning" and "differ by 'East'" in foreseen.text
