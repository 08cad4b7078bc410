"""The baseline: Flower deployed as its guide says, with one process for each service."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from sitecal_shared.identity.node_key import create_node_key
from sitecal_shared.identity.tls import create_authority

PROJECT = """
[project]
name = "baseline"
version = "1.0.0"
dependencies = []

[tool.flwr.app]
publisher = "sitecal"

[tool.flwr.app.components]
serverapp = "baseline_server:app"
clientapp = "baseline_client:app"
"""

SERVER_APP = """
import json, time
from pathlib import Path
import numpy as np
from flwr.app import ArrayRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

app = ServerApp()

@app.main()
def main(grid, context):
    ends = []
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes={sites}, min_available_nodes={sites})
    result = strategy.start(
        grid,
        ArrayRecord([np.zeros({weights}, np.float32)]),
        num_rounds={rounds} + 1,
        evaluate_fn=lambda number, arrays: ends.append(time.perf_counter()),
    )
    trained = np.allclose(result.arrays.to_numpy_ndarrays()[0], {rounds} + 1)
    draft = Path({result!r} + ".part")
    draft.write_text(json.dumps(dict(trained=bool(trained), seconds=np.diff(ends)[1:].tolist())))
    draft.replace({result!r})
"""

CLIENT_APP = """
import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()

@app.train()
def train(message, context):
    [weights] = message.content["arrays"].to_numpy_ndarrays()
    arrays = ArrayRecord([(torch.tensor(weights) + 1).numpy()])
    metrics = MetricRecord({"num-examples": 1})
    return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)
"""


def stock_round_seconds(folder, *, sites=3, weights=1_000_000, rounds=5):
    """Seconds for each round of unmasked FedAvg, after one round that is not counted."""
    tls = create_authority(folder / "tls", ["127.0.0.1"])
    port, *node_ports = _free_ports(1 + sites)
    address = f"127.0.0.1:{port}"
    app, result, log = folder / "app", folder / "result.json", folder / "flower.log"
    app.mkdir()
    (app / "pyproject.toml").write_text(PROJECT)
    (app / "baseline_client.py").write_text(CLIENT_APP)
    (app / "baseline_server.py").write_text(
        SERVER_APP.format(sites=sites, weights=weights, rounds=rounds, result=str(result))
    )
    (folder / "config.toml").write_text(
        f'[superlink.bench]\naddress = "{address}"\nroot-certificates = "{tls.ca_certificate}"\n'
    )
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {
        "PATH": path,
        "FLWR_HOME": str(folder),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    }

    with ExitStack() as stack:
        output = stack.enter_context(log.open("w"))

        def start(program, *arguments):
            process = subprocess.Popen(
                [shutil.which(program, path=path), *map(str, arguments)],
                env=environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            stack.callback(_end, process)
            return process

        def flwr(*arguments):
            if start("flwr", *arguments).wait() != 0:
                raise RuntimeError(log.read_text())

        start(
            *("flower-superlink", "--host", "127.0.0.1", "--port", port, "--enable-supernode-auth"),
            *("--ssl-ca-certfile", tls.ca_certificate),
            *("--ssl-certfile", tls.server, "--ssl-keyfile", tls.server),
        )
        _await(lambda: _is_listening(port), 60, log)
        for number, node_port in enumerate(node_ports):
            key = folder / f"site{number}"
            key.with_suffix(".pub").write_text(create_node_key(key))
            flwr("supernode", "register", key.with_suffix(".pub"), "bench")
            start(
                *("flower-supernode", "--superlink", address, "--port", node_port),
                *("--root-certificates", tls.ca_certificate, "--auth-supernode-private-key", key),
            )
        flwr("run", app, "bench")
        _await(result.exists, 60 * (rounds + 2), log)
    outcome = json.loads(result.read_text())
    assert outcome["trained"], log.read_text()
    return outcome["seconds"]


def _free_ports(count):
    with ExitStack() as stack:
        bound = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in bound]


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _await(condition, seconds, log):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(log.read_text())
        time.sleep(0.2)


def _end(process):
    """A service has children of its own, in the process group that it was given."""
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
