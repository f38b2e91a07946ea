"""Runs the package on the simulated GPU, with CPU tensors standing in for device tensors.

Three functions of nvfp4._cuda are replaced. `address` copies a tensor's storage into simulated memory of exactly its
size, and whatever a launch changed is copied back. Everything else is the real path, down to the PTX.
"""

import ctypes
import os
from pathlib import Path

import torch

from nvfp4 import _cuda, _runtime


class Simulator:
    def __init__(self, folder):
        self.driver = ctypes.CDLL(str(Path(folder, "libcuda.so.1")))
        self.stream = 0
        self.copies = {}
        self.fresh = set()
        self.hold = False  # set while capturing, when nothing may be copied or freed
        os.environ["NVFP4_COMPILER_PATH"] = str(folder)
        _cuda.ordinal = self.ordinal
        _cuda.current_stream = lambda gpu: self.stream
        _cuda.address = self.address
        launch = _runtime.Context.run

        def run(context, problem, args):
            launch(context, problem, args)
            self.copy_back()

        _runtime.Context.run = run

    def ordinal(self, device, real=_cuda.ordinal):
        return 0 if device.type == "cpu" else real(device)

    def address(self, tensor):
        storage = tensor.untyped_storage()
        if not tensor.numel():
            return 0
        if storage.data_ptr() not in self.copies:
            with _cuda.setting_up(0):
                self.copies[storage.data_ptr()] = storage, _cuda.allocate(storage.nbytes(), 0)
        copy = self.copies[storage.data_ptr()][1]
        self.fresh.add(storage.data_ptr())
        if not self.hold:
            with _cuda.setting_up(0):
                size = ctypes.c_size_t(storage.nbytes())
                _cuda._call("cuMemcpyHtoD_v2", ctypes.c_uint64(copy), ctypes.c_void_p(storage.data_ptr()), size)
        return copy + tensor.data_ptr() - storage.data_ptr()

    def copy_back(self):
        if self.hold:
            return
        with _cuda.setting_up(0):
            while self.fresh:
                storage, copy = self.copies[self.fresh.pop()]
                size = storage.nbytes()
                result = ctypes.create_string_buffer(size)
                _cuda._call("cuMemcpyDtoH_v2", result, ctypes.c_uint64(copy), ctypes.c_size_t(size))
                if result.raw != ctypes.string_at(storage.data_ptr(), size):
                    ctypes.memmove(storage.data_ptr(), result, size)

    def forget(self):
        with _cuda.setting_up(0):
            for _, copy in self.copies.values():
                _cuda._call("cuMemFree_v2", ctypes.c_uint64(copy))
        self.copies.clear()
        self.fresh.clear()


def start():
    """The device for the tests' tensors, and the simulator if that is what runs them."""
    if torch.cuda.is_available():
        return torch.device("cuda", 0), None
    if os.environ.get("NVFP4_SIM_DIR"):
        return torch.device("cpu"), Simulator(os.environ["NVFP4_SIM_DIR"])
    return None, None
