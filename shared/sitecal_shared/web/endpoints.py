"""A view as a FastAPI endpoint."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Body, Depends
from pydantic import ConfigDict, create_model

from sitecal_shared.web.forms import parse_form
from sitecal_shared.web.visit import Visit, visit_of

View = Callable[..., Any]

_CurrentVisit = Annotated[Visit, Depends(visit_of)]


def endpoint(view: View, present: Callable[[Visit, Any], Any], *, json: bool) -> View:
    """FastAPI fills the view's parameters, apart from `visit` and a browser's `form`."""
    declared = inspect.signature(view, eval_str=True).parameters
    asked = {name: part for name, part in declared.items() if name not in ("visit", "form")}
    asked["visit"] = _parameter("visit", _CurrentVisit)
    form = declared["form"].annotation if "form" in declared else None
    if form and json:
        asked["form"] = _parameter("form", Annotated[_built_now(form), Body()])

    def run(visit: Visit, **arguments: Any) -> Any:
        if "visit" in declared:
            arguments["visit"] = visit
        if form and not json:
            arguments["form"] = parse_form(form, visit.typed)
        return present(visit, view(**arguments))

    run.__name__, run.__doc__ = view.__name__, view.__doc__
    by_name = [part.replace(kind=part.KEYWORD_ONLY) for part in asked.values()]
    run.__signature__ = inspect.Signature(by_name)  # type: ignore[attr-defined]
    return run


def _built_now(form: Any) -> Any:
    """FastAPI hides a needless Pydantic warning only while it is adding the route."""
    config = ConfigDict(defer_build=False)
    return create_model(form.__name__, __base__=form, __doc__=form.__doc__, __config__=config)


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation)
