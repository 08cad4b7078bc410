"""Ending a child process when its parent does, even by kill -9."""

import os
import sys
import threading


def end_with_parent() -> None:
    """Standard input must be a pipe that only the parent holds open."""

    def wait() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(0)

    threading.Thread(target=wait, daemon=True).start()
