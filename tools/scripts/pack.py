"""Packs a build for tools/bundle. The bundle has the checkout's layout, so relative paths still hold."""

from __future__ import annotations

import argparse
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MARKER = ".nvfp4-bundle"
SOURCE_FOLDERS = ["cache", "docs", "examples", "include", "templates", "tests", "tools"]
# The host has its own C and C++ runtimes and driver.
FROM_THE_HOST = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|anl|resolv|util|gcc_s|stdc\+\+|cuda)\.so")

CHECK = """#!/bin/sh
# Runs the tests. --help lists the options.
here=$(dirname "$(readlink -f "$0")")
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$here/lib"
exec python3 "$here/tools/scripts/run_tests.py" "$@"
"""
LAUNCHER = """#!/bin/sh
here=$(dirname "$(readlink -f "$0")")/..
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$here/lib"
exec "$here/PROGRAM" "$@"
"""


def copy(source: Path, target: Path, strip: bool = False) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if strip:
        subprocess.run(["strip", "--strip-unneeded", "-o", target, source], check=True)
    else:
        shutil.copy2(source, target)


def write_script(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def shared_libraries(binary: Path) -> dict[str, Path]:
    listing = subprocess.run(["ldd", binary], capture_output=True, text=True, check=False).stdout
    found = re.findall(r"^\s*(\S+) => (/.*) \(0x", listing, re.MULTILINE)
    return {name: Path(path).resolve() for name, path in found if not FROM_THE_HOST.match(name)}


def pack_targets(build: Path, bundle: Path) -> None:
    libraries: dict[str, Path] = {}
    for target in json.loads((build / "meson-info/intro-targets.json").read_text()):
        for path in (Path(name).resolve() for name in target["filename"]):
            if target["type"] in ("static library", "run", "alias") or path.suffix == ".c" or not path.is_file():
                continue
            packed = Path("build") / path.relative_to(build)
            is_binary = target["type"] != "custom"
            copy(path, bundle / packed, strip=is_binary)
            if is_binary:
                libraries.update(shared_libraries(path))
            for link in path.parent.iterdir():
                if link.is_symlink() and link.resolve() == path:
                    (bundle / packed).with_name(link.name).symlink_to(path.name)
            if target["type"] == "executable" and (path.name.startswith("nvfp4-") or packed.parent.name == "examples"):
                write_script(bundle / "bin" / path.name, LAUNCHER.replace("PROGRAM", str(packed)))
    for name, path in libraries.items():
        if build not in path.parents:
            copy(path, bundle / "lib" / name)


def pack(build: Path, bundle: Path, compilers: Path | None) -> None:
    (bundle / MARKER).touch()
    pack_targets(build, bundle)
    for name in SOURCE_FOLDERS:
        shutil.copytree(ROOT / name, bundle / name, ignore=shutil.ignore_patterns("*.c", "__pycache__", bundle.name))
    for name in ("meson-info/meson-info.json", "meson-info/intro-tests.json"):
        copy(build / name, bundle / "build" / name)
    shutil.copytree(build / "locale", bundle / "build/locale")
    if compilers:
        for pattern in ("libnvrtc.so.??", "libnvrtc-builtins.so.??.?", "libnvJitLink.so.??"):
            for path in compilers.glob(pattern):
                copy(path, bundle / "lib" / path.name)
    write_script(bundle / "check", CHECK)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compilers", type=Path)
    parser.add_argument("build", type=Path)
    parser.add_argument("bundle", type=Path)
    options = parser.parse_args()
    bundle: Path = options.bundle.resolve()
    if (bundle / MARKER).exists():
        shutil.rmtree(bundle)
    elif bundle.exists() and (not bundle.is_dir() or any(bundle.iterdir())):
        sys.exit(f"bundle: {bundle} exists and is not an earlier bundle; name a new or empty folder")
    bundle.mkdir(parents=True, exist_ok=True)
    pack(options.build.resolve(), bundle, options.compilers)
    size = sum(path.lstat().st_size for path in bundle.rglob("*"))
    print(
        f"Packed {size / 1e6:.1f} MB into {bundle}. On the GPU host, run its check --require-gpu, or a program in bin/."
    )


if __name__ == "__main__":
    main()
