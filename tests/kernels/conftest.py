import sys
from importlib import import_module

import numpy as np
import pytest

from berkson import kernels
from berkson.data.matrices import open_matrix


def install_build(build):
    for name, module in list(sys.modules.items()):
        if name.startswith("berkson.") and "extension" in vars(module):
            module.extension = build
    # If the attribute were renamed, the loop would do nothing, and every parameter would test the default build.
    assert type(open_matrix(np.zeros((1, 1)))).__module__ == build.__name__
    assert kernels.extension is build


@pytest.fixture(params=kernels.SUPPORTED_BUILDS)
def extension(request):
    """Each build that this CPU can run. The whole package uses it during the test."""
    default_build = kernels.extension
    install_build(import_module(f"berkson.kernels._{request.param}"))
    yield kernels.extension
    install_build(default_build)
