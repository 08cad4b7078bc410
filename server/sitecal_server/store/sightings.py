"""What the service last knew of each site."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from sitecal_server.store.tables import Sighting


def sightings(session: Session) -> dict[str, Sighting]:
    return {row.site: row for row in session.scalars(select(Sighting))}


def sighting_of(session: Session, site: str) -> Sighting:
    row = session.get(Sighting, site) or Sighting(site=site)
    session.add(row)
    return row
