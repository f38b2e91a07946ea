"""Finds a checkpoint's files, on disk or on the hub, and maps its tensors into memory."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import vocabulary
from .vocabulary import WORDS

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return content


def _follow_snapshot(folder: Path, revision: str) -> Path:
    """A model's folder in the hub's cache keeps its files in snapshots/COMMIT."""
    if not (folder / "snapshots").is_dir() or (folder / "config.json").exists():
        return folder
    reference = folder / "refs" / revision
    snapshot = folder / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision)
    if not snapshot.is_dir():
        raise FileNotFoundError(f"{folder} has no snapshot for refs/{revision}; name a folder in its snapshots")
    return snapshot


class Source:
    """A folder, a lone file or a hub id."""

    def __init__(self, name: str | os.PathLike[str], options: dict[str, Any]) -> None:
        """Takes the hub's options out of `options`."""
        self.hub = {key: value for key in HUB_OPTIONS if (value := options.pop(key, None)) is not None}
        self.variant = options.pop("variant", None)
        self.name, self.folder, self.lone_file = os.fspath(name), None, None
        path = Path(name)
        if path.is_file():
            self.folder, self.lone_file = path.parent, path
        elif path.is_dir():
            self.folder = _follow_snapshot(path, self.hub.get("revision", "main")) / self.hub.pop("subfolder", "")
        elif not isinstance(name, str) or name.startswith(("/", ".", "~")) or name.count("/") > 1:
            raise FileNotFoundError(f"{name} is neither a folder nor a hub id; download the checkpoint first")
        if self.folder:
            self.name = str(self.folder)

    def find(self, file: str) -> Path | None:
        if self.folder:
            return self.folder / file if (self.folder / file).is_file() else None
        from transformers.utils import cached_file

        found = cached_file(self.name, file, _raise_exceptions_for_missing_entries=False, **self.hub)
        return Path(found) if found else None

    def _transformers_choice(self, explicit: str | None, any_format: bool) -> list[Path]:
        from transformers.modeling_utils import _get_resolved_checkpoint_files

        try:
            files, _ = _get_resolved_checkpoint_files(
                pretrained_model_name_or_path=self.name,
                variant=self.variant,
                gguf_file=None,
                use_safetensors=True if self.folder and not any_format else None,
                user_agent=None,
                is_remote_code=False,
                transformers_explicit_filename=explicit,
                download_kwargs=dict(self.hub),
            )
        except (json.JSONDecodeError, KeyError, TypeError, AttributeError):
            # transformers insists on "metadata", which some producers leave out.
            index = self.find(explicit or "model.safetensors.index.json")
            names = _read_json(index).get("weight_map") if index else None
            if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
                raise ValueError(f"{index or self.name}: weight_map is missing, or gives no file names") from None
            return [self.find(name) or Path(self.name, name) for name in sorted(set(names.values()))]
        return [Path(file) for file in files]

    def weight_files(self, explicit: str | None, any_format: bool) -> list[Path]:
        """Those that transformers would read, or else every safetensors file in the folder."""
        if self.lone_file:
            return [self.lone_file]
        try:
            return self._transformers_choice(explicit, any_format)
        except OSError:
            if not self.folder or self.variant:
                raise
        if paths := sorted(self.folder.glob("[!.]*.safetensors")):
            return paths
        raise FileNotFoundError(f"{self.name} has no .safetensors file; download the checkpoint first")


@dataclass
class Description:
    """What the configs say about quantisation, checked against the vocabulary."""

    section: dict[str, Any] = field(default_factory=dict)  # config.json's
    files: dict[str, dict[str, Any]] = field(default_factory=dict)  # the producer's own
    weights_name: str | None = None


def describe(source: Source) -> Description:
    description = Description()
    for name in WORDS["config_files"]:
        if path := source.find(name):
            config = _read_json(path)
            for place, section in vocabulary.quantization_sections(path, config):
                vocabulary.require_known_keys(path, place, section)
                if isinstance(section, dict):
                    description.section = description.section or section
            description.weights_name = config.get("transformers_weights")
            break
    for name in WORDS["quantization_files"]:
        if path := source.find(name):
            description.files[name] = _read_json(path)
            vocabulary.require_known_keys(path, "", description.files[name])
    return description


def _read_file(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    from safetensors import SafetensorError, safe_open

    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing; finish the download")
    if path.suffix == ".bin":
        return torch.load(path, map_location="cpu", weights_only=True), {}
    try:
        with safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata() or {}
    except SafetensorError as error:
        raise ValueError(f"{path} is cut short, damaged or a Git LFS pointer: {error}") from None


def read_tensors(paths: list[Path]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for path in paths:
        own, metadata = _read_file(path)
        vocabulary.require_known_metadata(path, metadata)
        for name in own:
            if name in tensors:
                raise ValueError(f"{path}: {name} is also in another file; keep one checkpoint in a folder")
            if vocabulary.is_one_of("refused_tensors", name):
                raise ValueError(f"{path} holds {name}, so a plain product with these weights would be wrong")
        tensors |= own
    return tensors
