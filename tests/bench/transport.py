"""Time a round, training aside: `python -m tests.bench.transport [--sites N] [--no-stock]`."""

import argparse
import hashlib
import os
import resource
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from sitecal_server.federation import Federation
from sitecal_shared.extraction import FeatureSpace
from sitecal_shared.identity.roster import Roster
from sitecal_shared.metrics.rates import SizeBand
from sitecal_shared.protocol import fixed_point
from sitecal_shared.protocol.masking import Masker
from sitecal_shared.protocol.membership import Holding, Member, SignedMember
from sitecal_shared.protocol.proposal import Proposal
from sitecal_shared.protocol.statuses import Joined
from sitecal_shared.protocol.step import Dimensions
from sitecal_shared.protocol.steps import Check, Introduce, TrainRound
from sitecal_shared.protocol.wire import Reply, Request, check_arrays, pack, unpack
from sitecal_shared.roles import Role
from sitecal_shared.study import Study
from tests.bench.stock_flower import stock_round_seconds
from tests.server.link.loopback import Loopback

STUDY = Study(classes=("a", "b"), training={"method": "scaffold"})
WIDTH = 1024


class UntrainedSite:
    """Unpacks, checks, encodes and masks as a site does. Its training adds 1 to each weight."""

    def __init__(self, name, cohort, weights):
        self.name, self.cohort = name, cohort
        self.dimensions = Dimensions(STUDY, WIDTH, weights)

    def __call__(self, message):
        digest = hashlib.sha256(message).hexdigest()
        request, arrays = unpack(message, Request)
        if request.step == Check.name:
            return pack(Reply(request=digest, status=self._join().model_dump(mode="json")), {})
        if request.step == Introduce.name:
            self.masker.meet(Introduce(**request.arguments).members)
            return pack(Reply(request=digest, status={}), {})
        step = TrainRound(**request.arguments, **arrays)
        check_arrays(step, self.dimensions)
        layout = step.layout(self.dimensions)
        update = dict.fromkeys(layout, 0) | {"weights": step.weights + 1, "gradient": step.gradient}
        words = self.masker.mask(
            fixed_point.encode(layout, update),
            cohort=self.cohort,
            counter=request.counter,
            request=digest,
        )
        return pack(Reply(request=digest), {"words": words})

    def _join(self):
        self.masker = Masker(self.name)
        member = Member(
            site=self.name,
            masking_key=self.masker.public_key,
            holdings=(Holding.TRAINING,),
            smallest_cohort=1,
            smallest_cell=11,
        )
        return Joined(
            role=next(iter(Role)),
            size=next(iter(SizeBand)),
            space=FeatureSpace(width=WIDTH),
            weights=self.dimensions.weights,
            signed=SignedMember(member=member, signature="0" * 128),
        )


def sitecal_round_seconds(folder, *, sites=3, weights=1_000_000, rounds=5):
    """Seconds for each masked round, after one that is not counted.

    With SCAFFOLD's gradient, a site gets twice the baseline's bytes and sends four times as many.
    """
    names = [f"site{number}" for number in range(sites)]
    roster = Roster(identities={name: f"{number:064}" for number, name in enumerate(names)})
    proposal = Proposal(id="0" * 12, study=STUDY, seed=0, roster=roster)

    def main(link):
        federation = Federation(link, proposal)
        model = gradient = np.zeros(weights, np.float32)
        train = partial(TrainRound, steps=1, patients_per_step=1, learning_rate=0)
        ends = []
        for number in range(1, rounds + 2):
            totals = federation.sum(train(round=number, weights=model, gradient=gradient))
            model, gradient = ((totals[k] / sites).astype("f4") for k in ["weights", "gradient"])
            ends.append(time.perf_counter())
        assert (model == rounds + 1).all()
        return np.diff(ends).tolist()

    with Loopback(folder, names) as loopback, loopback.coordinator() as superlink:
        for name in names:
            loopback.process(name, UntrainedSite(name, names, weights))
        return superlink.run(main, deadline_s=300)


def _report(name, timer, **sizes):
    with tempfile.TemporaryDirectory() as folder:
        seconds = timer(Path(folder), **sizes)
    median = statistics.median(seconds)
    print(f"{name}: {median:.3f} s a round (from {min(seconds):.3f} to {max(seconds):.3f})")
    return median


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, default=3)
    parser.add_argument("--weights", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-stock", action="store_true")
    sizes = vars(parser.parse_args())
    with_stock = not sizes.pop("no_stock")
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    ours = _report("sitecal", sitecal_round_seconds, **sizes)
    print(f"coordinator's peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MiB")
    if with_stock:
        print(f"{_report('stock Flower', stock_round_seconds, **sizes) / ours:.1f} times faster")
