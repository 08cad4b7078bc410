"""Long lists, a page at a time."""

from typing import Annotated, Self

from fastapi import Query

from sitecal_shared.record import Record

PAGE_SIZE = 50

PageNumber = Annotated[int, Query(ge=1, description="A number past the end gives the last page.")]


class Paging(Record):
    page: int
    pages: int
    size: int
    total: int

    @classmethod
    def of(cls, page: int, *, total: int, size: int = PAGE_SIZE) -> Self:
        pages = max(1, -(-total // size))
        return cls(page=min(page, pages), pages=pages, size=size, total=total)

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.size
