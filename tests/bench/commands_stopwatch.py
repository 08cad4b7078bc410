"""Processor time of whole commands and of functions, and the slow libraries that each loads."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

SITECAL = Path(sys.executable).with_name("sitecal")
SLOW_IMPORTS = ("torch", "flwr", "matplotlib", "pandas", "scipy", "sqlalchemy", "alembic")


class Stopwatch:
    def __init__(self):
        self.seconds, self.imports = {}, {}

    def command(self, name, *arguments, typed="", until=None):
        """Returns what it printed. `name` is its first words. One that serves ends at `until`."""
        return self.process(name, SITECAL, *name.split(), *arguments, typed=typed, until=until)

    def process(self, name, *command, typed="", until=None):
        before, lines, ready = _of_children(), [], None
        with subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "PYTHONUNBUFFERED": "1"},
        ) as process:
            process.stdin.write(typed)
            process.stdin.close()
            for line in process.stdout:
                lines.append(line)
                if until and until in line and ready is None:
                    ready = _so_far(process), len(lines)
                    process.send_signal(signal.SIGTERM)
        said = "".join(line for line in lines if not line.startswith("import time:"))
        if ready is None and (until or process.returncode):
            raise RuntimeError(f"{name} failed:\n{said}")
        seconds, count = ready or (_of_children() - before, len(lines))
        loaded = set(re.findall(r"^import time:.*\| +(\w+)$", "".join(lines[:count]), re.MULTILINE))
        self._note(name, seconds, [library for library in SLOW_IMPORTS if library in loaded])
        return said

    def function(self, name, work, *arguments, **keywords):
        before = time.process_time() + _of_children()
        result = work(*arguments, **keywords)
        self._note(name, time.process_time() + _of_children() - before, [])
        return result

    def _note(self, name, seconds, imports):
        self.seconds[name], self.imports[name] = seconds, imports
        print(f"{seconds:7.2f} s  {name:34}", *imports, file=sys.stderr, flush=True)


def _of_children():
    times = os.times()
    return times.children_user + times.children_system


def _so_far(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
