"""Files that a browser saves."""

import io
from urllib.parse import quote

import pandas as pd
from starlette.responses import Response

from sitecal_shared.spreadsheet import write_inert_csv


def attachment(content: bytes | str, name: str, kind: str = "application/octet-stream") -> Response:
    """The name may be any text."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(content, media_type=kind, headers={"content-disposition": disposition})


def csv_attachment(frame: pd.DataFrame, name: str) -> Response:
    content = io.BytesIO()
    # Without the byte order mark, Excel garbles accented names.
    write_inert_csv(frame, content, encoding="utf-8-sig")
    return attachment(content.getvalue(), name, "text/csv")
