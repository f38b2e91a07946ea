"""What a model's own code does with its linear layers, read from its source."""

import ast
import enum
import functools
import inspect
import sys
from typing import Any

_QKV = ("q_proj", "k_proj", "v_proj"), ("query", "key", "value"), ("wq", "wk", "wv"), ("q", "k", "v")
_SET_UP = ("__init__", "_init_weights", "reset_parameters")


@functools.cache
def _functions(module_name: str) -> list[ast.FunctionDef]:
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module_name]))
    except (KeyError, OSError, TypeError):  # typed at a prompt
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name not in _SET_UP]


def _last_name(node: ast.expr) -> str | None:
    while isinstance(node, ast.Subscript):
        node = node.value
    return getattr(node, "attr", getattr(node, "id", None))


class Use(enum.IntEnum):
    CALLS = 0
    READS = 1  # as in `x.to(self.head.weight.dtype)`
    CHANGES = 2  # as in `self.value.weight.div_(2)` or `self.router.float()`


@functools.cache
def _uses_in(module_name: str) -> dict[str | None, Use]:
    """By the name of the layer."""
    nodes = [node for function in _functions(module_name) for node in ast.walk(function)]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    outer = {node.value: node for node in attributes}
    uses: dict[str | None, Use] = {}
    for node in attributes:
        if node.attr == "weight":
            last = outer[node] if node in outer and outer[node].attr == "data" else node
            then = outer[last].attr if last in outer else ""
            is_changed = isinstance(last.ctx, ast.Store) or then.endswith("_")
            use = Use.CHANGES if is_changed else Use.CALLS if then in ("device", "is_cuda") else Use.READS
        elif node.attr in ("to", "float") and _last_name(getattr(node.value, "value", node)) == "self":
            use = Use.CHANGES
        else:
            continue
        uses[_last_name(node.value)] = max(use, uses.get(_last_name(node.value), Use.CALLS))
    return uses


def use_of(model: Any, name: str) -> Use:
    """The most that the modules above a layer may do with it."""
    path = name.split(".")
    leaf = next((part for part in reversed(path) if not part.isdigit()), "")
    above = (model.get_submodule(".".join(path[:depth])) for depth in range(len(path)))
    files = {kind.__module__ for module in above for kind in type(module).__mro__}
    own = [_uses_in(file).get(leaf, Use.CALLS) for file in files if not file.startswith(("torch.", "builtins"))]
    is_in_torch_layer = files & {"torch.nn.modules.activation", "torch.nn.modules.transformer"}
    return max([Use.READS if is_in_torch_layer else Use.CALLS, *own])


@functools.cache
def projections_of_one_input(kind: type[Any]) -> tuple[str, ...]:
    """The names of Q, K and V, if `forward` calls each on the same variable and never changes that in place."""
    forward = inspect.unwrap(kind.forward)
    if not hasattr(forward, "__code__"):
        return ()
    line = forward.__code__.co_firstlineno
    starts = {
        min([node.lineno, *(one.lineno for one in node.decorator_list)]): node
        for node in _functions(forward.__module__)
    }
    nodes = list(ast.walk(starts[line])) if line in starts else []
    calls = [
        (node.func, node.args) for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    ]
    changed = {_last_name(node.target) for node in nodes if isinstance(node, ast.AugAssign)}
    changed |= {
        _last_name(node) for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    }
    changed |= {_last_name(method.value) for method, _ in calls if method.attr.endswith("_")}
    for names in _QKV:
        inputs = {(method.attr, ", ".join(map(ast.unparse, given))) for method, given in calls if method.attr in names}
        variables = {variable for _, variable in inputs}
        if len(inputs) == len(names) and len(variables) == 1 and not variables & changed:
            return names if variables.pop().isidentifier() else ()
    return ()
