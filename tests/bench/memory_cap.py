"""Running one child process under a cap on memory, on Linux."""

import os
import resource
import subprocess
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")


def run_capped(command, cap):
    """Returns its exit status. A cgroup counts the page cache, so it is tried first."""
    group = _new_group(cap)
    if group is None:
        print(f"Cap: RLIMIT_DATA of {cap / 1e9:g} GB, which leaves out the page cache", flush=True)
        return subprocess.call(
            command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        )
    print(f"Cap: a memory cgroup of {cap / 1e9:g} GB, page cache included", flush=True)
    try:
        with subprocess.Popen(
            command, preexec_fn=lambda: (group / "cgroup.procs").write_text("0")
        ) as child:
            try:
                return child.wait()
            finally:
                child.kill()
                child.wait()
    finally:
        group.rmdir()


def _new_group(cap):
    """Inside this process's own group, whose limits still hold and whose settings stay as they
    are. None where that is refused."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().split())
    if "memory" in own:
        parent, limit = CGROUPS / f"memory{own['memory']}", "memory.limit_in_bytes"
    else:
        parent, limit = CGROUPS / own.get("", "").lstrip("/"), "memory.max"
    group = parent / f"sitecal-bench-{os.getpid()}"
    with suppress(OSError):
        group.mkdir()
        with suppress(OSError), (group / limit).open("r+") as file:
            file.write(str(cap))
            file.flush()
            return group
        group.rmdir()
    return None
