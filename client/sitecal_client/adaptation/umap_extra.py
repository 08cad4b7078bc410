"""Kept apart, so that a command can refuse before it loads torch."""

from importlib.util import find_spec

from sitecal_shared.errors import SitecalError


def require_umap() -> None:
    if find_spec("umap") is None:
        raise SitecalError(
            "UMAP needs the umap-learn package, which is optional. "
            "Install it with: pip install 'sitecal[umap]'"
        )
