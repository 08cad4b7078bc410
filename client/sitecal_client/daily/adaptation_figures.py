"""How adaptation fares at this site. These figures stay here."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
from sqlalchemy import func, select

from sitecal_client.adaptation.layout import require_umap, umap_layout
from sitecal_client.adaptation.means import adapted_means
from sitecal_client.adaptation.patients import FEWEST_TO_ADAPT
from sitecal_client.adaptation.variance import intervention_variances
from sitecal_client.daily.recalibration.at_hand import AtHand
from sitecal_client.daily.recalibration.pool import undiagnosed_arrivals
from sitecal_client.daily.recalibration.readapting import require_adaptable, unadapted
from sitecal_client.daily.store import Store
from sitecal_client.daily.tables import (
    UNOBTAINABLE,
    Audit,
    Decision,
    alarms,
    cases,
    predicted_cases,
    predictions,
)
from sitecal_client.patients import Patients
from sitecal_client.release.release import Release, load_release
from sitecal_client.release.scoring import pipeline_task
from sitecal_client.release.usage import read_usage
from sitecal_shared.charts.layout import Layouts
from sitecal_shared.conformal.patients import entropy
from sitecal_shared.errors import SitecalError
from sitecal_shared.metrics.rates import Rate, exact_rate
from sitecal_shared.record import Record

LATEST_ARRIVALS, MOST_POINTS, FEWEST_IN_A_POINT = 5000, 20, 32
MOST_INTERVENED, MOST_DRAWN = 64, 256


class StreamPoint(Record):
    arrival: int  # of the last patient in it
    patients: int
    entropy: float  # their mean, in nats
    referred: Rate | None
    accuracy: Rate | None  # of the likeliest label, among those with a diagnosis


class Events(Record):
    """Each is an arrival's number."""

    alarms: tuple[int, ...] = ()
    releases: tuple[int, ...] = ()  # the first patient whom another release predicted


class Variance(Record):
    """Of predictions under interventions on style."""

    patients: int
    unadapted: float
    adapted: float | None  # None where the release has no adapter


def stream_points(store: Store) -> list[StreamPoint]:
    """Predictions as they were made, in order of arrival. One that an audit hides is left out."""
    with store.reading() as connection:
        rows = connection.execute(
            select(
                cases.c.arrival, cases.c.diagnosis, cases.c.decision, predictions.c.probabilities
            )
            .select_from(predicted_cases)
            .where(cases.c.arrival.is_not(None), cases.c.audit.is_distinct_from(Audit.PENDING))
            .order_by(cases.c.arrival.desc())
            .limit(LATEST_ARRIVALS)
        ).all()[::-1]
    size, points = max(FEWEST_IN_A_POINT, len(rows) // MOST_POINTS), []
    for batch in (rows[end - size : end] for end in range(size, len(rows) + 1, size)):
        doubts = [entropy(np.array([[*row.probabilities.values()]]))[0] for row in batch]
        right = [
            max(row.probabilities, key=row.probabilities.get) == row.diagnosis
            for row in batch
            if row.diagnosis not in (None, UNOBTAINABLE)
        ]
        points.append(
            StreamPoint(
                arrival=batch[-1].arrival,
                patients=size,
                entropy=float(np.mean(doubts)),
                referred=exact_rate(sum(row.decision == Decision.REFER for row in batch), size),
                accuracy=exact_rate(sum(right), len(right)),
            )
        )
    return points


def stream_events(store: Store) -> Events:
    """Over the same arrivals as the points."""
    first = select(func.min(predictions.c.id)).where(predictions.c.case_id == cases.c.id)
    with store.reading() as connection:
        rows = connection.execute(
            select(cases.c.arrival, predictions.c.release)
            .join_from(
                cases, predictions, predictions.c.id == first.correlate(cases).scalar_subquery()
            )
            .where(cases.c.arrival.is_not(None))
            .order_by(cases.c.arrival.desc())
            .limit(LATEST_ARRIVALS)
        ).all()[::-1]
        since = alarms.c.arrival >= (rows[0].arrival if rows else 0)
        rung = tuple(connection.scalars(select(alarms.c.arrival).where(since)))
    changes = (new.arrival for old, new in pairwise(rows) if new.release != old.release)
    return Events(alarms=rung, releases=tuple(changes))


def variance_here(store: Store) -> Variance:
    """Of the current release, on the latest arrivals or, failing them, the study's patients."""
    release = load_release(store.folder)
    if not len(release.pipeline.style.get("variances", ())):
        raise SitecalError("The study found no styles between its sites, so none can be tried.")
    at_hand = AtHand(store, release)
    with _recent(store, at_hand, MOST_INTERVENED) as recent:
        if recent:
            return _variance(release, recent)
    with _studied(store, at_hand, release, MOST_INTERVENED) as studied:
        return _variance(release, studied)


def _variance(release: Release, patients: Patients) -> Variance:
    pipeline, rows = release.pipeline, np.arange(len(patients.cohort))
    task = pipeline_task(pipeline, patients)
    before, after = (
        float(np.mean(np.asarray(intervention_variances(one, task, rows, seed=0))))
        for one in (unadapted(pipeline), pipeline)
    )
    return Variance(
        patients=len(rows), unadapted=before, adapted=after if pipeline.adapter else None
    )


def layouts_here(store: Store) -> Layouts:
    """The adapter's effect on the latest arrivals or, failing them, on the study's patients."""
    require_umap()
    release = load_release(store.folder)
    require_adaptable(release)
    at_hand, pipeline = AtHand(store, release), release.pipeline
    if not pipeline.adapter:
        raise SitecalError(
            f"Release {release.name} has no adapter, so nothing comes after adapting. To try for "
            "one, run: sitecal site recalibrate --adapt"
        )
    # A shift alone changes no UMAP, so there must be points that stay where they are.
    centres = pipeline.style["class_means"] * pipeline.scale + pipeline.mean
    fixed = {"Class means": centres}
    with _studied(store, at_hand, release, MOST_DRAWN) as studied:
        moving, means = "The study's patients", studied.means
    with _recent(store, at_hand, MOST_DRAWN) as recent:
        if recent:
            fixed["Study, never adapted"] = means
            moving, means = "Latest arrivals", recent.means
    sides = {"Before adapting": means, "After adapting": adapted_means(pipeline, means)}
    places = {title: umap_layout(np.vstack([*fixed.values(), own])) for title, own in sides.items()}
    groups = [name for name, points in (fixed | {moving: means}).items() for _ in points]
    return Layouts(places, {"": groups})


@contextmanager
def _recent(store: Store, at_hand: AtHand, most: int) -> Iterator[Patients | None]:
    with store.reading() as connection:
        latest = undiagnosed_arrivals(connection)[:most]
    with at_hand.gathered(*at_hand.arrived(latest)) as patients:
        yield patients if patients and len(patients.cohort) >= FEWEST_TO_ADAPT else None


@contextmanager
def _studied(store: Store, at_hand: AtHand, release: Release, most: int) -> Iterator[Patients]:
    """Those who did not shape the model come first."""
    usage = read_usage(store.folder.usage(release.manifest.pipeline_sha256))
    usage = usage[usage["slides"] == ""].sample(frac=1, random_state=0)
    chosen = list(usage.sort_values("shaped", kind="stable").index[:most])
    with at_hand.gathered(*at_hand.studied(chosen)) as patients:
        if patients is None:
            raise SitecalError(
                "None of the study's patients can be read. Check `features` in site.toml."
            )
        yield patients
