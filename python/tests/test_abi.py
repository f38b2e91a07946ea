import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import _nvfp4
import nvfp4
from nvfp4 import _abi, _cuda


def test_structs_and_constants_match_the_header(tmp_path):
    compiler = shutil.which(os.environ.get("CC", "cc")) or pytest.skip("needs a C compiler")
    claims = [f"NVFP4_{name} == {getattr(_abi, name)}" for name in ("MAX_SEGMENTS", "COUNTER_BYTES", "PLANNED_M")]
    enums = {"COMPILER": _abi.COMPILERS, "EFFORT": _abi.EFFORTS, "TYPE": _abi.TYPES, "ERROR": _abi.STATUSES}
    enums |= {"KIND": _abi.KINDS, "OPERAND": _abi.OPERANDS}
    for prefix, values in enums.items():
        claims += [f"NVFP4_{prefix}_{name.upper().replace('-', '_')} == {value}" for name, value in values.items()]
    structs = [_abi.GlobalScale, _abi.Operand, *_abi.Sized.__subclasses__()]
    assert len(structs) == 6
    for struct in structs:
        claims.append(f"sizeof({struct.c_name}) == {ctypes.sizeof(struct)}")
        for name, _ in struct._fields_:
            field = getattr(struct, name)
            claims.append(f"offsetof({struct.c_name}, {name}) == {field.offset}")
            claims.append(f"sizeof((({struct.c_name} *)0)->{name}) == {field.size}")
    source = tmp_path / "layout.c"
    source.write_text("#include <nvfp4.h>\n" + "".join(f'_Static_assert({c}, "{c}");\n' for c in claims))
    subprocess.run([compiler, "-fsyntax-only", "-I", Path(__file__).parents[2] / "include", source], check=True)


def test_the_version_is_the_librarys():
    assert _abi.library().nvfp4_version().decode() == nvfp4.__version__


def test_a_missing_library_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("NVFP4_LIBRARY", str(tmp_path / "absent.so"))
    with pytest.raises(nvfp4.Error, match=r"absent\.so.*NVFP4_LIBRARY"):
        _abi.library.__wrapped__()


def test_this_pytorch_has_what_the_launcher_calls_on_a_gpu(simulator, monkeypatch):
    monkeypatch.setattr(_cuda, "_driver", lambda: SimpleNamespace(cuStreamGetCaptureInfo=print))
    hooks = simulator.real_hooks()
    monkeypatch.undo()
    assert all(map(callable, hooks))


def test_importing_the_package_imports_no_engine():
    code = "import sys, nvfp4, nvfp4.vllm; assert not {'vllm', 'transformers'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_users_compilers_come_before_the_wheels(monkeypatch, tmp_path):
    (tmp_path / "nvidia/cuda_nvrtc/lib").mkdir(parents=True)
    (tmp_path / "nvidia/__init__.py").touch()
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NVFP4_COMPILER_PATH", "/mine")
    folders = _nvfp4.compiler_path().split(":")
    assert folders[0] == "/mine"
    assert str(tmp_path / "nvidia/cuda_nvrtc/lib") in folders
