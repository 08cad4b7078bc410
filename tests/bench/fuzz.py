"""Coverage-guided fuzzing of one parser, from valid inputs. It needs `pip install atheris`.

    python -m tests.bench.fuzz slides --seconds 600 --out fuzzed

Each kind of exception is printed once, and its input kept in --out. A crash, an input that takes
20 s or a process of 2 GB ends the run, and that input is kept too.
"""

import argparse
import inspect
import logging
import random
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import atheris

OURS = ("sitecal_shared.", "sitecal_client.", "sitecal_server.")
# Python that reads the same bytes, and whose branches therefore guide the search as well.
GUIDES = (
    *("flwr.common.serde", "flwr.app.message", "flwr.superlink.routers.fleet.node_auth"),
    *("PIL.TiffImagePlugin", "PIL.PngImagePlugin", "PIL.JpegImagePlugin", "PIL.BmpImagePlugin"),
    *("torch._weights_only_unpickler", "h5py._hl"),
)


def main():
    from tests.fuzzing.parsers import PARSERS

    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("parser", choices=PARSERS)
    options.add_argument("--seconds", type=int, default=60)
    options.add_argument("--out", type=Path, default=Path("fuzzed"))
    given = options.parse_args()
    corpus = given.out / given.parser
    corpus.mkdir(parents=True, exist_ok=True)
    seeds, check = PARSERS[given.parser](Path(tempfile.mkdtemp(dir=given.out)))
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    warnings.simplefilter("ignore")
    logging.disable()
    instrument(check, seeds)
    seen = set()

    def trial(content):
        try:
            check(content)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (kind := f"{type(error).__name__}-{place.name}-{place.lineno}") not in seen:
                seen.add(kind)
                (given.out / f"{given.parser}-{kind}").write_bytes(content)
                print(f"FOUND {kind}:", *traceback.format_exception(error)[-4:], flush=True)

    flags = {
        "max_total_time": given.seconds,
        "timeout": 20,
        "rss_limit_mb": 2048,
        "artifact_prefix": f"{corpus}-",
        "print_final_stats": 1,
    }
    arguments = ["fuzz", str(corpus), *(f"-{flag}={value}" for flag, value in flags.items())]
    atheris.Setup(arguments, trial, custom_mutator=mutated)
    atheris.Fuzz()


def mutated(content, longest, seed):
    """Mostly in place: an insertion moves what every offset and length in a file refers to."""
    rng = random.Random(seed)
    if len(content) < 16 or rng.random() < 0.2:
        return atheris.Mutate(content, longest)
    at = rng.randrange(len(content) - 8)
    piece = atheris.Mutate(content[at : at + 8], 8)
    return content[:at] + piece + content[at + len(piece) :]


def instrument(check, seeds):
    """Only the modules that the seeds reach, since instrumenting all of them takes a minute."""
    reached = set()
    sys.setprofile(lambda frame, event, _: reached.add(frame.f_globals.get("__name__", "")))
    for seed in seeds:
        check(seed)
    sys.setprofile(None)
    for name in sorted(reached):
        if name.startswith(OURS + GUIDES):
            for value in list(vars(sys.modules[name]).values()):
                for member in vars(value).values() if isinstance(value, type) else [value]:
                    if inspect.isfunction(member) and member.__module__ == name:
                        atheris.instrument_func(member)


if __name__ == "__main__":
    main()
