"""The output layers that a study can name."""

from collections.abc import Callable

import numpy as np

from sitecal_client.models.outputs.mc_dropout import DropoutOutput
from sitecal_client.models.outputs.output import Output
from sitecal_client.models.outputs.sngp import GaussianProcessOutput
from sitecal_client.models.outputs.softmax import SoftmaxOutput
from sitecal_client.models.outputs.variational import VariationalOutput
from sitecal_client.models.outputs.vbll import DiscriminativeOutput, GenerativeOutput
from sitecal_shared.settings.output import OutputName, OutputSettings

# From the settings, features, classes, a generator and the federation's training patients.
OUTPUTS: dict[
    OutputName, Callable[[OutputSettings, int, int, np.random.Generator, int], Output]
] = {
    "softmax": SoftmaxOutput,
    "sngp": GaussianProcessOutput,
    "mc-dropout": DropoutOutput,
    "vbll": DiscriminativeOutput,
    "vbll-generative": GenerativeOutput,
    "variational": VariationalOutput,
}
