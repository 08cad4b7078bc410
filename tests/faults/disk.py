"""A small disk of a folder's own, which can be filled."""

import errno
import shutil
import subprocess
from contextlib import contextmanager


class CannotMount(Exception):
    pass


class Disk:
    def __init__(self, root):
        self._ballast = root / "ballast"

    def fill(self):
        with self._ballast.open("ab", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(2**16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self):
        self._ballast.unlink()


@contextmanager
def small_disk(folder):
    """Put a 32 MB tmpfs over `folder`, with the same files in it."""
    aside = folder.rename(folder.with_name(f"{folder.name}-before"))
    folder.mkdir()
    try:
        mount = ["mount", "-t", "tmpfs", "-o", "size=32m,mode=700", "tmpfs", folder]
        subprocess.run(mount, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise CannotMount("this user may not mount a tmpfs") from error
    try:
        shutil.copytree(aside, folder, dirs_exist_ok=True)
        yield Disk(folder)
    finally:
        # Lazily, since the daemon that uses it may be stopped afterwards.
        subprocess.run(["umount", "--lazy", folder], check=True)
