import json
import logging
import subprocess
import sys
from pathlib import Path

from hypothesis import example, given
from hypothesis import strategies as st

from sitecal_shared.monitoring.logs import JsonLines, TextLines

DAEMON = """
import logging, sys, threading, warnings
from sitecal_shared.monitoring.logs import configure_logging
from sitecal_shared.monitoring.settings import MonitoringSettings

logging.getLogger().addHandler(logging.StreamHandler(sys.stdout))
configure_logging(MonitoringSettings(logs=sys.argv[1]))
logging.getLogger("sitecal_server.rounds").info("Round %d", 3, extra={"site": "North"})
logging.getLogger("sitecal_client").debug("too fine")
logging.getLogger("httpx").info("a library's chatter")
logging.getLogger("uvicorn.error").warning("Invalid HTTP request received.")
warnings.warn("take care")
thread = threading.Thread(target=lambda: 1 / 0)
thread.start()
thread.join()
raise ValueError("first\\nsecond")
"""
FORGERY = "x\n2027-01-01T00:00:00.000+00:00 INFO    Approved\r\x1b[2K\u2028\x85\udc80"


def event(message, **extra):
    return logging.getLogger("sitecal").makeRecord(
        "sitecal", logging.INFO, "", 0, "%s", (message,), None, extra=extra
    )


def daemon_log(form):
    done = subprocess.run([sys.executable, "-c", DAEMON, form], capture_output=True, text=True)
    assert done.stdout == ""  # the earlier handler is gone
    return done.stderr.splitlines()


def test_without_a_terminal_every_line_is_json_and_libraries_are_quiet():
    first, warned, in_thread, last = map(json.loads, daemon_log("auto"))
    assert (first["level"], first["message"], first["site"]) == ("info", "Round 3", "North")
    assert "take care" in warned["message"]
    assert "ZeroDivisionError" in in_thread["traceback"]
    assert last["traceback"].endswith("ValueError: first\nsecond")


def test_as_text_only_events_start_at_the_margin():
    events = [line for line in daemon_log("text") if not line.startswith("  | ")]
    assert [line.split()[1] for line in events] == ["INFO", "WARNING", "CRITICAL", "CRITICAL"]
    assert events[0].endswith('Round 3 site="North"')


@given(st.text())
@example(FORGERY)
def test_no_text_forges_a_line(text):
    [line] = JsonLines().format(event(text, site=text)).splitlines()
    assert json.loads(line)["message"] == json.loads(line)["site"] == text
    first, *rest = TextLines().format(event(text, site=text)).splitlines()
    assert all(line.startswith("  | ") for line in rest)
    assert all(line.isprintable() for line in (first, *rest))


def test_extra_fields_stay_valid_json_and_displace_nothing():
    record = event("m", level="high", loss=float("nan"), folder=Path("a"), sites=["A"], n=2)
    fields = json.loads(JsonLines().format(record))
    assert (fields["level"], fields["extra_level"]) == ("info", "high")
    assert [fields[key] for key in ("loss", "folder", "sites", "n")] == ["nan", "a", ["A"], 2]
