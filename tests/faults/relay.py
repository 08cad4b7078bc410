"""A TCP relay between one site and its coordinator, which can hold, reset or lose its calls.

It cannot read TLS. It knows what a site is sending because the site writes its ledger first.
"""

import json
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field

PIECE_BYTES = 4096


def disclosures(ledger):
    """Whole lines only: the site may be writing the last."""
    lines = ledger.read_bytes().split(b"\n")[:-1] if ledger.exists() else []
    return [json.loads(line)["disclosure"] for line in lines]


@dataclass
class Trap:
    step: str
    nth: int
    after_entries: int
    share: float  # of the answer, which is let through first
    passed_bytes: int = 0
    answer: dict | None = None  # its entry in the ledger
    sprung: threading.Event = field(default_factory=threading.Event)
    released: threading.Event = field(default_factory=threading.Event)


class Relay:
    def __init__(self, port, ledger):
        self._port, self._ledger = port, ledger
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._lock = threading.Lock()
        self._traps, self._lines = [], []
        self._silent = False
        threading.Thread(target=self._accept, daemon=True).start()

    def trap(self, step, *, nth=1, share=0.0):
        """Hold the site's nth answer to `step` from now on, and all that it sends after it."""
        trap = Trap(step, nth, len(disclosures(self._ledger)), share)
        with self._lock:
            self._traps.append(trap)
        return trap

    def reset(self):
        """Break every connection with a TCP reset. What a trap holds is never delivered."""
        with self._lock:
            lines, self._lines = self._lines, []
        for line in lines:
            line.reset()

    def fall_silent(self):
        """Every byte vanishes, and neither end is told. These connections never recover."""
        with self._lock:
            self._silent = True
            for line in self._lines:
                line.lost = True

    def recover(self):
        self._silent = False

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.reset()
        for trap in self._traps:
            trap.released.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                site, _ = self._listener.accept()
                try:
                    coordinator = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    site.close()
                    continue
                with self._lock:
                    line = _Line(site, coordinator, lost=self._silent)
                    self._lines.append(line)
                line.start(self._hold)

    def _hold(self, size):
        with self._lock:
            traps = [trap for trap in self._traps if not trap.released.is_set()]
        sent = disclosures(self._ledger) if traps else []
        for trap in traps:
            answers = [d for d in sent[trap.after_entries :] if d["step"] == trap.step]
            if len(answers) < trap.nth:
                continue
            trap.answer = answers[trap.nth - 1]
            if trap.passed_bytes + size <= trap.share * trap.answer["size_bytes"]:
                trap.passed_bytes += size
            else:
                trap.sprung.set()
                trap.released.wait()


class _Line:
    def __init__(self, site, coordinator, *, lost):
        self._ends, self.lost = (site, coordinator), lost
        for end in self._ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def start(self, before_sending_up):
        site, coordinator = self._ends
        for way in ((site, coordinator, before_sending_up), (coordinator, site, lambda size: None)):
            threading.Thread(target=self._carry, args=way, daemon=True).start()

    def reset(self):
        self.lost = True
        for end in self._ends:
            with suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.shutdown(socket.SHUT_RD)  # wakes its reader, and sends nothing
            end.close()

    def _carry(self, source, target, before_sending):
        with suppress(OSError):
            while piece := source.recv(PIECE_BYTES):
                before_sending(len(piece))
                if not self.lost:
                    target.sendall(piece)
        if not self.lost:
            with suppress(OSError):
                target.shutdown(socket.SHUT_RDWR)
