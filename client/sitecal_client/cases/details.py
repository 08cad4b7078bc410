"""Adding a case table's fields to a table of predictions."""

import pandas as pd

from sitecal_client.cases.patients import conflict
from sitecal_shared.errors import SitecalError, listing


def with_details(rows: pd.DataFrame, details: pd.DataFrame, name: str) -> pd.DataFrame:
    """Joined by slide or else by patient. A field that `rows` has is kept."""
    key = next(
        (field for field in ("slide", "patient") if field in rows and field in details), None
    )
    if key is None:
        raise SitecalError(
            f"{name} and the probabilities share neither a slide nor a patient column. Name one "
            "that both have."
        )
    lent = [field for field in details if field not in rows and field != "slide"]
    details = details[[key, *lent]][details[key].isin(rows[key])].drop_duplicates().set_index(key)
    if len(absent := rows[key][~rows[key].isin(details.index)].unique()):
        raise SitecalError(f"{name} has no {key} {listing(absent)}. Spell each alike in both.")
    if len(twice := details.index[details.index.duplicated()]):
        rival = details.loc[[twice[0]]]
        field = next(field for field in lent if rival[field].nunique() > 1)
        raise conflict(str(field), list(twice.unique()), rival[field].unique())
    return rows.join(details, on=key)
