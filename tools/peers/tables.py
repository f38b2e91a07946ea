"""What the reports of the suites and of the sweep share."""

from typing import Any

NAMES = {
    "nvfp4": "libnvfp4",
    "cublas": "cuBLAS",
    "fp8": "cuBLAS FP8",
    "humming": "Humming",
    "marlin": "Marlin",
    "floor": "Floor",
}


def table(header: list[str], lines: list[list[str]], text_columns: int) -> str:
    rule = ["---" if i < text_columns else "--:" for i in range(len(header))]
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, rule, *lines])


def ratio(value: float | None, target: float | None = None) -> str:
    """A near miss is not rounded to its target."""
    if value is None:
        return ""
    return f"{value:.3f}" if target is not None and f"{value:.2f}" == f"{target:.2f}" else f"{value:.2f}"


def setting(run: dict[str, Any]) -> str:
    versions = ", ".join(f"{NAMES[name]} {version}" for name, version in run["versions"].items())
    return f"{run['gpu']}; {versions}; PyTorch {run['torch']}."
