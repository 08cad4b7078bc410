"""Everything in a folder's accounts.sqlite."""

import time
from pathlib import Path

from sitecal_shared.web.access.accounts import Accounts
from sitecal_shared.web.access.database import AccessDatabase, Clock
from sitecal_shared.web.access.log import AccessLog
from sitecal_shared.web.access.sessions import Sessions
from sitecal_shared.web.access.tokens import Tokens


class Access:
    """Nothing is cached, so a change from the command line holds at once in a running server."""

    def __init__(self, folder: Path, clock: Clock = time.time) -> None:
        database = AccessDatabase(folder, clock)
        self.accounts = Accounts(database)
        self.sessions = Sessions(database)
        self.tokens = Tokens(database)
        self.log = AccessLog(database)
