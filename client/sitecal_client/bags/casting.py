"""Converting to and from half precision, which is most of the work of repacking."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from sitecal_client.bags.bag import Block

Cast = Callable[[Block, Block], None]  # target, source
_WORTH_IMPORTING_TORCH = 1 << 27


@contextmanager
def caster(values: int) -> Iterator[Cast]:
    """A copy between types, for worker threads that have this many values to convert in all.

    torch uses the processor's conversion instructions and NumPy does not. The bits are the same.
    """
    if values < _WORTH_IMPORTING_TORCH:
        yield np.copyto
        return
    import torch

    def cast(target: Block, source: Block) -> None:
        if source.dtype not in (np.float16, np.float32):  # torch would round a float64 twice
            np.copyto(target, source)
            return
        if torch.get_num_threads() > 1:  # or each worker would start a team of its own
            torch.set_num_threads(1)
        torch.from_numpy(target).copy_(torch.from_numpy(source))

    threads = torch.get_num_threads()
    try:
        yield cast
    finally:
        torch.set_num_threads(threads)
