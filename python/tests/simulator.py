"""Runs the package on the simulated GPU, with CPU tensors standing in for device tensors.

Four functions of nvfp4._cuda are replaced. `address` copies a tensor's storage into simulated memory of exactly its
size, and whatever a launch changed is copied back. Everything else is the real path, down to the PTX.
"""

import ctypes
import math
import os
from ctypes import CFUNCTYPE, POINTER, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import torch

from nvfp4 import _abi, _cuda


class Simulator:
    def __init__(self, folder):
        self.driver = ctypes.CDLL(str(Path(folder, "libcuda.so.1")))
        self.stream = 0
        self.capture = 0  # its number, while a graph is being captured. Nothing may be copied or freed then
        self.room = math.inf  # for a workspace, in bytes
        self.copies = {}
        self.fresh = set()
        self.allocated = []  # the bytes of each workspace that the launcher asked for
        self.held = set()  # the addresses of those that it has not freed
        os.environ["NVFP4_COMPILER_PATH"] = str(folder)
        capture_info = CFUNCTYPE(c_int, c_void_p, POINTER(c_int), POINTER(c_uint64))(self.capture_info)
        memory = self.empty, self.allocate, self.held.remove
        hooks = _cuda.Hooks(*memory, lambda gpu: self.stream, lambda gpu: 0, lambda gpu: 0, capture_info)
        self.real_hooks = _cuda.hooks
        _cuda.ordinal, _cuda.address, _cuda.hooks = self.ordinal, self.address, lambda: hooks

        self.handle_offset, self.real_shim = _cuda.handle_offset(), _cuda.shim()
        shim = self.real_shim._replace(get_data_ptr=CFUNCTYPE(c_int, c_void_p, POINTER(c_void_p))(self.get_data_ptr))
        _cuda.shim = lambda: shim

        signature = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
        self.launch = signature(("nvfp4_run", _abi.library()))
        _abi.library().nvfp4_run = signature(self.run)

    def ordinal(self, device, real=_cuda.ordinal):
        return 0 if device.type in ("cpu", "meta") else real(device)

    def empty(self, shape, strides, dtype):
        tensor = torch._C._dynamo.guards._empty_strided_cpu(shape, strides, dtype)
        ctypes.memset(tensor.data_ptr(), 0xFF, tensor.nbytes)
        return tensor

    def allocate(self, size, stream):
        assert stream == self.stream
        if size > self.room:
            raise torch.OutOfMemoryError(f"no room for {size} bytes")
        address = self.address(self.empty((size,), (1,), torch.uint8))
        self.allocated.append(size)
        self.held.add(address)
        return address

    def capture_info(self, stream, status, number):
        status[0], number[0] = bool(self.capture), self.capture
        return 0

    def run(self, *arguments):
        status = self.launch(*arguments)
        self.copy_back()
        return status

    def get_data_ptr(self, handle, address):
        status = self.real_shim.get_data_ptr(c_void_p(handle), address)
        if not status:
            address[0] = self.address(ctypes.cast(handle - self.handle_offset, ctypes.py_object).value)
        return status

    def address(self, tensor):
        if not tensor.data_ptr():
            return 0
        storage = tensor.untyped_storage()
        with _cuda.setting_up(0):
            if storage.data_ptr() not in self.copies:
                memory = c_uint64()
                _cuda._call("cuMemAlloc_v2", ctypes.byref(memory), c_size_t(storage.nbytes()))
                self.copies[storage.data_ptr()] = storage, memory.value
            copy = self.copies[storage.data_ptr()][1]
            self.fresh.add(storage.data_ptr())
            if not self.capture:
                _cuda._call("cuMemcpyHtoD_v2", c_uint64(copy), c_void_p(storage.data_ptr()), c_size_t(storage.nbytes()))
        return copy + tensor.data_ptr() - storage.data_ptr()

    def copy_back(self):
        if self.capture:
            return
        with _cuda.setting_up(0):
            while self.fresh:
                storage, copy = self.copies[self.fresh.pop()]
                size = storage.nbytes()
                result = ctypes.create_string_buffer(size)
                _cuda._call("cuMemcpyDtoH_v2", result, c_uint64(copy), c_size_t(size))
                if result.raw != ctypes.string_at(storage.data_ptr(), size):
                    ctypes.memmove(storage.data_ptr(), result, size)

    def forget(self):
        with _cuda.setting_up(0):
            for _, copy in self.copies.values():
                _cuda._call("cuMemFree_v2", c_uint64(copy))
        self.copies.clear()
        self.fresh.clear()
        self.allocated.clear()
        assert not self.held


def start():
    """The device for the tests' tensors, and the simulator if that is what runs them."""
    if torch.cuda.is_available():
        return torch.device("cuda", 0), None
    if os.environ.get("NVFP4_SIM_DIR"):
        return torch.device("cpu"), Simulator(os.environ["NVFP4_SIM_DIR"])
    return None, None
