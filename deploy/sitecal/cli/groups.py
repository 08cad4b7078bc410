"""Groups of options, written once as a dataclass and used by several commands."""

import dataclasses
import functools
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """In what Typer sees, each parameter that is a dataclass gives way to its fields."""
    own = signature(command).parameters
    groups = {
        n: p.annotation
        for n, p in own.items()
        if isinstance(p.annotation, type) and dataclasses.is_dataclass(p.annotation)
    }
    members = {name: signature(group).parameters for name, group in groups.items()}
    parameters = [
        member.replace(kind=Parameter.KEYWORD_ONLY)
        for name, parameter in own.items()
        for member in members.get(name, {name: parameter}).values()
    ]

    @functools.wraps(command)
    def called(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{member: given.pop(member) for member in members[name]})
        command(**given)

    vars(called)["__signature__"] = signature(command).replace(parameters=parameters)
    called.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return called
