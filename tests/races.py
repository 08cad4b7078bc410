"""Another process's change, made at the worst moment for a reader."""

from pathlib import Path


def just_before_reading(monkeypatch, path, change):
    read_bytes, changes = Path.read_bytes, [change]

    def interrupted(file):
        if file == path and changes:
            changes.pop()()
        return read_bytes(file)

    monkeypatch.setattr(Path, "read_bytes", interrupted)
