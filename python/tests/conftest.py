"""The tests run on the GPU if there is one, else on the simulator in $NVFP4_SIM_DIR. With neither, most are skipped."""

import os
import shutil

import pytest
import simulator as simulator_module
import torch

import nvfp4

DEVICE, SIMULATOR = simulator_module.start()


@pytest.fixture(scope="session")
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def settings(cache_dir):
    # A short range has few kernels to compile, and lets small inputs run in pieces.
    nvfp4.configure(cache_dir=cache_dir, max_tokens=8)
    torch.manual_seed(0)


@pytest.fixture
def device():
    if DEVICE is None:
        pytest.skip("needs a GPU, or the simulator in NVFP4_SIM_DIR")
    yield DEVICE
    if SIMULATOR:
        SIMULATOR.forget()


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        (pytest.fail if os.environ.get("NVFP4_REQUIRE_GPU") else pytest.skip)("needs a GPU")
    return DEVICE


@pytest.fixture
def simulator(device):
    return SIMULATOR or pytest.skip("needs the simulator")


@pytest.fixture
def tune():
    return shutil.which("nvfp4-tune") or pytest.skip("needs nvfp4-tune on PATH")
