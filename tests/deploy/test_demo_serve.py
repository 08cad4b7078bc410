"""`sitecal demo --serve`, as a user runs it."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from sitecal.demo.arrivals import NEW_PATIENTS
from sitecal.demo.hospitals import HOSPITALS
from sitecal_shared.storage.locks import has_instance
from tests.server.link.loopback import until
from tests.web import Person


@contextmanager
def demo(folder):
    command = [sys.executable, "-m", "sitecal", "demo", "--serve", "--out", "demo"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, start_new_session=True, **output) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, words):
    printed = ""
    while words not in printed:
        line = process.stdout.readline()
        assert line, printed
        printed += line
    return printed


def running_sites(folder):
    return [site.name for site in folder.glob("demo/sites/*") if has_instance(site)]


def test_the_printed_login_opens_every_address_and_ctrl_c_ends_it_all(tmp_path):
    with demo(tmp_path) as process:
        printed = read_until(process, "Ctrl-C")
        urls = re.findall(r"http://\S+", printed)
        assert len(set(urls)) == 1 + len(HOSPITALS)
        assert all(url.startswith("http://127.0.0.1:") for url in urls)
        [(account, password)] = re.findall(r"as (\w+), with the password (\S+)", printed)
        dashboard, *worklists = people = [Person(url) for url in urls]
        for person in people:
            assert person.log_in(account, password).status_code == 303
            assert "Synthetic data" in person.get("/").text
        assert "Synthetic demo" in dashboard.get("/results").text
        for hospital, person in zip(HOSPITALS, worklists, strict=True):
            assert hospital.name in person.get("/").text
            assert f"{NEW_PATIENTS} of {NEW_PATIENTS}" in person.get("/").text

        largest = worklists[0]
        for kind in ("out-of-domain", "refer", "audit", "report"):
            case = re.search(r'href="(/cases/\d+)"', largest.get("/", params={"show": kind}).text)
            assert case, f"No case is {kind}"
        attention = re.search(r'href="(\S+/attention\?[^"]+)"', largest.get(case[1]).text)[1]
        assert "The tiles with most attention" in largest.get(attention).text

        assert len(running_sites(tmp_path)) == len(HOSPITALS)
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        rest = process.communicate(timeout=120)[0]
        assert process.returncode == 0
        assert rest.startswith("Stopped.") and len(rest.splitlines()) == 1
    assert not running_sites(tmp_path)
    files = filter(Path.is_file, tmp_path.rglob("*"))
    assert not any(password.encode() in file.read_bytes() for file in files)


def test_no_site_outlives_a_killed_demo(tmp_path):
    with demo(tmp_path) as process:
        read_until(process, "Training")
        assert len(running_sites(tmp_path)) == len(HOSPITALS)
        process.kill()
        until(lambda: not running_sites(tmp_path))
