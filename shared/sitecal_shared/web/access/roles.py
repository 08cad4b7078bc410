"""What a person may do."""

from enum import StrEnum

from sitecal_shared.record import Record


class AccountRole(StrEnum):
    """Each may do all that those before it may."""

    VIEWER = "viewer"
    PATHOLOGIST = "pathologist"
    ADMINISTRATOR = "administrator"

    def includes(self, other: "AccountRole") -> bool:
        order = list(AccountRole)
        return order.index(self) >= order.index(other)


class User(Record):
    name: str
    role: AccountRole
    token_id: str | None = None  # set when the user came by token

    @property
    def in_log(self) -> str:
        return f"{self.name} (token {self.token_id})" if self.token_id else self.name
