"""Prints what programs built against an installed libnvfp4 rely on: abi.py HEADER SHARED_LIBRARY."""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def print_statements(header: str) -> Iterator[str]:
    for name in re.findall(r"^#define (NVFP4_(?!VERSION)\w+) \(?-?\d", header, re.MULTILINE):
        yield f'printf("constant {name} %d\\n", {name});'
    for body in re.findall(r"typedef enum \w+ \{(.*?)\}", header, re.DOTALL):
        for name in re.findall(r"NVFP4_\w+", body):
            yield f'printf("constant {name} %d\\n", (int){name});'
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", header, re.DOTALL):
        yield f'printf("struct {struct} size %zu\\n", sizeof({struct}));'
        for declaration in body.split(";"):
            kind = " ".join(re.findall(r"\w+", declaration.replace("const ", ""))[:1])
            for star, name in re.findall(r"(\*?)(\w+)(?:\[\w+\])?\s*(?:,|$)", declaration):
                place = f"offsetof({struct}, {name}), sizeof((({struct} *)0)->{name})"
                yield f'printf("field {struct}.{name} {kind}{star} at %zu size %zu\\n", {place});'


def functions(header: str, library: str) -> Iterator[str]:
    exported = {line.split()[-1] for line in output("nm", "-D", "--defined-only", library).splitlines()}
    declared = re.findall(r"^NVFP4_API ([^(]*?(\w+)\(.*?\));", header, re.MULTILINE | re.DOTALL)
    unmatched = exported ^ {name for _, name in declared}
    if unmatched:
        sys.exit(f"exported or declared, but not both: {', '.join(sorted(unmatched))}")
    for prototype, _ in declared:
        yield "function " + re.sub(r"(?<=[ *])\w+(?=[,)])", "", " ".join(prototype.split())).replace(" ,", ",").replace(
            " )", ")"
        )


def main(header_path: str, library: str) -> None:
    header = re.sub(r"/\*.*?\*/", "", Path(header_path).read_text(), flags=re.DOTALL)
    print("soname", *re.findall(r"SONAME +(\S+)", output("objdump", "-p", library)))
    print("\n".join(functions(header, library)))
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "layout.c")
        source.write_text("#include <stdio.h>\nint main(void) {\n" + "\n".join(print_statements(header)) + "\n}\n")
        output("cc", "-include", header_path, str(source), "-o", f"{folder}/layout")
        print(output(f"{folder}/layout"), end="")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2])
