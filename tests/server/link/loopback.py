"""A coordinator's files and its sites, as threads or as processes, on loopback."""

import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from sitecal_client.daemon.connection import serve
from sitecal_shared.identity.node_key import create_node_key
from sitecal_shared.identity.tls import create_authority


class Loopback(ExitStack):
    """Leaving it stops whatever it started."""

    def __init__(self, folder, sites=("a", "b", "c")):
        super().__init__()
        self.folder = folder
        self.tls = create_authority(folder / "tls", ["127.0.0.1"])
        self.keys = {site: create_node_key(folder / site) for site in sites}

    @contextmanager
    def coordinator(self, port=0):
        # Imported here so that site processes, which import this module, start quickly.
        from sitecal_server.link.superlink import open_superlink

        with open_superlink(tls=self.tls, node_keys=self.keys, port=port) as superlink:
            self.address = superlink.address
            yield superlink

    def thread(self, site, handle, **overrides):
        """Returns the future of `serve`."""
        stop = overrides.pop("stop", threading.Event())
        pool = self.enter_context(ThreadPoolExecutor(1))
        self.callback(stop.set)
        settings = {"request_limit": _any_size} | self._settings(site) | overrides
        return pool.submit(serve, handle, stop=stop, **settings)

    def process(self, site, handle):
        process = multiprocessing.get_context("spawn").Process(
            target=_serve_for_ever, args=(handle,), kwargs=self._settings(site)
        )
        process.start()
        self.callback(process.join)
        self.callback(process.kill)
        return process

    def _settings(self, site):
        return {
            "address": self.address,
            "ca_certificate": self.tls.ca_certificate,
            "node_key": self.folder / site,
        }


def exchange(superlink, requests, *, reply_limit=1000, deadline_s=30, waiting=None):
    return superlink.run(
        lambda link: link.exchange(requests, reply_limit=reply_limit),
        deadline_s=deadline_s,
        waiting=waiting,
    )


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def twice(request):
    return request * 2


def hang(marker, request):
    marker.touch()
    threading.Event().wait()


def _any_size():
    return 10**9


def _serve_for_ever(handle, **settings):
    serve(handle, request_limit=_any_size, stop=threading.Event(), **settings)
