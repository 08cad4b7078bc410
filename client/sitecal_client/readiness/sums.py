"""Whether the site would refuse the study's sums, as too like earlier ones."""

from sitecal_client.earlier_sums import refusal_in_words
from sitecal_client.readiness.finding import Finding, counted, failed, ok, warning
from sitecal_client.readiness.inputs import Inputs
from sitecal_client.stops import why_stopped
from sitecal_shared.roles import Split


def check_sums(inputs: Inputs) -> Finding:
    coming, offered = inputs.coming_sums(), inputs.offered
    assignment = inputs.assignment()
    consent = inputs.settings().policy.allow_changed_cohort
    # A study that has begun keeps its own table, so today's matters only to the next.
    to_begin = offered and (
        not inputs.folder.study(offered.proposal.id).opened.exists()
        or why_stopped(inputs.folder, offered)
    )
    if offered and to_begin:
        consent |= offered.allow_changed_cohort
    if standing := [one for one in coming.objections(assignment) if one.forgotten or not consent]:
        text = refusal_in_words(standing, offered.proposal.id if offered and to_begin else "STUDY")
        if to_begin and standing[0].changed:
            return failed(f"This site would refuse the study. {text}")
        return warning(f"This site may refuse {'the' if to_begin else 'a new'} study. {text}")
    if aside := coming.cohort.count(assignment.rows(Split.ASIDE)):
        return warning(
            f"A new study leaves out {counted(aside, 'patient')}, chosen at random, so that "
            "nobody can find a forgotten patient by subtracting it from an earlier one. New "
            "patients in the case table lessen the need."
        )
    return ok("This site would refuse no sum.")
