"""The two steps of a publication table: what each site could show, then what it does."""

from pydantic import Field

from sitecal_shared.limits import MAX_SITES
from sitecal_shared.protocol.step import Stage, TellStep
from sitecal_shared.publication.agreement import SignedOutline
from sitecal_shared.publication.table import Published

MAX_TABLE_BYTES = 131_072  # enough for the most classes and groups that a study can have


class OutlineTable(TellStep[SignedOutline]):
    name, stage, status = "outline", Stage.CALIBRATE, SignedOutline
    discloses = (
        "Which cells of the publication table this site could show, and its smallest cell, "
        "without any figure. The other sites see this too."
    )


class PublishTable(TellStep[Published]):
    name, stage, status = "publish", Stage.CALIBRATE, Published
    discloses = "This site's part of the study's publication table, for publishing under its name."
    outlines: tuple[SignedOutline, ...] = Field(max_length=MAX_SITES)
