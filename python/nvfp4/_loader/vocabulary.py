"""The config keys, header metadata and side tensors whose meaning is known. nvfp4-tune reads the same vocabulary.json.

Under "keys", each kind of object lists its keys. A key has a list of accepted values, the kind of object that it holds,
or true for any value. Null, false and empty values switch nothing on, and pass under any name.
"""

import fnmatch
import functools
import json
import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

WORDS: dict[str, Any] = json.loads(resources.files(__package__).joinpath("vocabulary.json").read_text())


@functools.cache
def _pattern(kind: str) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, WORDS[kind])))


def is_one_of(kind: str, name: str) -> bool:
    return _pattern(kind).match(name) is not None


def unknown(where: object, what: str) -> ValueError:
    return ValueError(f"{where}: {what} is unknown here, and may change what the quantised weights mean")


def _is_empty(value: Any) -> bool:
    return value is None or value is False or value in ("", [], {})


def require_known_keys(file: object, path: str, section: Any, kind: str = "top") -> None:
    if _is_empty(section) or isinstance(section, list):  # a list names the targets of a preset scheme
        return
    if not isinstance(section, dict):
        raise unknown(file, f"{path} = {json.dumps(section)}")
    rules = WORDS["keys"][kind]
    for key, value in section.items():
        rule, place = rules.get(key, rules.get("*")), f"{path}.{key}" if path else key
        if _is_empty(value) or rule is True or (rule is None and is_one_of("harmless_keys", key)):
            continue
        if rule is None:
            raise unknown(file, place)
        if isinstance(rule, str):
            require_known_keys(file, place, value, rule)
        elif value not in rule:
            raise unknown(file, f"{place} = {json.dumps(value)}")


def quantization_sections(file: object, config: dict[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    """At any depth, the outermost first."""
    own = [key for key in WORDS["config_sections"] if key in config]
    yield from ((path + key, config[key]) for key in own)
    for key, value in config.items():
        if is_one_of("refused_config_keys", key) and not _is_empty(value):
            raise unknown(file, path + key)
        if key not in own and isinstance(value, dict):
            yield from quantization_sections(file, value, f"{path}{key}.")


def require_known_metadata(file: object, metadata: dict[str, str]) -> None:
    for key, value in metadata.items():
        if key == "format" and value not in WORDS["formats_in_metadata"]:
            raise unknown(file, f"the header's format = {json.dumps(value)}")
        if key != "format" and not is_one_of("harmless_metadata", key):
            raise unknown(file, f"the header's {key}")
