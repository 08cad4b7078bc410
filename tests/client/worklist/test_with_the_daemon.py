import logging
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from sitecal_client.daemon.run import run_site
from sitecal_shared.web import serving
from tests.web import Person


def test_the_daemon_logs_a_working_address_though_the_usual_port_is_taken(
    ward, caplog, monkeypatch
):
    caplog.set_level(logging.INFO)
    stop = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as taken, ThreadPoolExecutor() as pool:
        monkeypatch.setitem(serving.USUAL_PORTS, "worklist", taken.getsockname()[1])
        running = pool.submit(run_site, ward.folder, stop)
        try:
            while not (urls := [line.url for line in caplog.records if hasattr(line, "url")]):
                assert not running.done(), running.exception()
                stop.wait(0.05)
            assert urls[0].startswith("http://127.0.0.1:")
            assert "sitecal site user add" in Person(urls[0]).get("/login").text
        finally:
            stop.set()
    running.result()


def test_a_simulated_site_imports_no_web_server():
    check = "import sys, sitecal_client.site; sys.exit('starlette' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
