"""Another benchmark, with each study's sums reweighted as those of a later study are.

python -m tests.bench.reweighted accuracy DATA/kidney DATA/lung --federated-only
"""

import runpy
import sys
from unittest.mock import patch

from sitecal_client.earlier_sums import EarlierSums

if __name__ == "__main__":
    with patch.object(EarlierSums, "trained_otherwise", return_value=True):
        runpy.run_module(f"tests.bench.{sys.argv.pop(1)}", run_name="__main__")
