"""The package's native files, and the launchers of its tools. Apart from `nvfp4`, so that they need no PyTorch."""

import importlib.util
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

_FOLDER = Path(__file__).parent
_LAUNCHER = "launcher.abi3.so"
_WHEEL_FOLDERS = ("cu13/lib", "nvjitlink/lib", "cuda_nvrtc/lib")


def library_path() -> str:
    return os.environ.get("NVFP4_LIBRARY") or str(_FOLDER / "libnvfp4.so")


def launcher_path() -> str:
    """An installed package has its own. In a checkout it is built beside the library."""
    installed = _FOLDER / _LAUNCHER
    return str(installed if installed.exists() else Path(library_path()).with_name(_LAUNCHER))


def compiler_path() -> str:
    """The user's $NVFP4_COMPILER_PATH, then the folders of NVIDIA's compiler wheels."""
    nvidia = importlib.util.find_spec("nvidia")
    roots = (nvidia and nvidia.submodule_search_locations) or []
    wheels = [Path(root, folder) for folder in _WHEEL_FOLDERS for root in roots]
    folders = [os.environ.get("NVFP4_COMPILER_PATH"), *(str(folder) for folder in wheels if folder.is_dir())]
    return ":".join(filter(None, folders))


def _become(tool: str) -> NoReturn:
    # Python ignores these, and the tool would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(_FOLDER / tool, [tool, *sys.argv[1:]], {**os.environ, "NVFP4_COMPILER_PATH": compiler_path()})


def tune() -> NoReturn:
    _become("nvfp4-tune")


def bench() -> NoReturn:
    _become("nvfp4-bench")
