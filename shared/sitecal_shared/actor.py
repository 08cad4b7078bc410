"""How a record names someone at the command line."""

import getpass
import os


def actor() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        user = f"uid {os.getuid()}"
    who = f"{person} as {user}" if (person := os.environ.get("SUDO_USER")) else user
    return f"{who} (command line)"
