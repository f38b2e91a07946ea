"""Finds the activation that a fused gate and up projection feeds, so that the two can run as one `dual` call."""

import functools
import inspect
import operator
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from vllm.model_executor.layers.linear import MergedColumnParallelLinear

from . import _epilogues, logger

_MAY_NAME_THE_LAYER = ("__init__", "forward", "load_weights")
_parents: weakref.WeakKeyDictionary[nn.Module, list[tuple[weakref.ref[nn.Module], str]]] = weakref.WeakKeyDictionary()


class Gating(NamedTuple):
    parent: nn.Module
    activation_name: str
    epilogue: _epilogues.Epilogue

    def remove_activation(self) -> None:
        self.parent.set_submodule(self.activation_name, nn.Identity())


def _note_parent(parent: nn.Module, name: str, child: nn.Module) -> None:
    if type(child) is MergedColumnParallelLinear and child in _parents:
        _parents[child].append((weakref.ref(parent), name))


@functools.cache
def _start_watching() -> None:
    torch.nn.modules.module.register_module_module_registration_hook(_note_parent)


def watch(layer: nn.Module) -> None:
    """Notes which modules will hold the layer, since vLLM shows a quantisation method only the layer itself."""
    if type(layer) is MergedColumnParallelLinear:
        _parents[layer] = []
        _start_watching()


class _Caller(nn.Module):
    """fx traces a class's forward, and vLLM's Transformers backend replaces the instance's."""

    def __init__(self, parent: nn.Module) -> None:
        super().__init__()
        self.parent = parent

    def forward(self, x: Tensor) -> Any:
        return self.parent(x)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return module_qualified_name != "parent" and type(m).__name__ != "ActAndMulQuant"


def _only_call(graph: fx.Graph, target: object) -> fx.Node | None:
    calls = [node for node in graph.nodes if node.op == "call_module" and node.target == target]
    return calls[0] if len(calls) == 1 else None


def _only_user(node: fx.Node | None) -> fx.Node | None:
    """Leaving out the bias that a layer returns beside its product, if nothing reads it."""
    users = [user for user in node.users if user.users or user.target is not operator.getitem] if node else []
    return users[0] if len(users) == 1 and users[0].args[0] is node else None


def _activation_name(parent: nn.Module, name: str) -> str | None:
    """The submodule that alone is given the layer's product, and is given nothing else."""
    try:
        graph = _Tracer().trace(_Caller(parent))
    except Exception as error:  # whatever a model's code does with a stand-in for a tensor
        logger.debug("nvfp4 cannot trace %s: %s", type(parent).__name__, error)
        return None
    user = _only_user(_only_call(graph, f"parent.{name}"))
    if user is not None and user.target is operator.getitem and user.args[1] == 0:
        user = _only_user(user)
    if user is None or user is not _only_call(graph, user.target) or len(user.args) > 1 or user.kwargs:
        return None
    return str(user.target).removeprefix("parent.")


def _has_other_users(parent: nn.Module, names: set[str]) -> bool:
    methods = inspect.getmembers(type(parent), inspect.isfunction)
    return any(names & set(method.__code__.co_names) for name, method in methods if name not in _MAY_NAME_THE_LAYER)


def find(layer: Any) -> Gating | None:
    """None unless nothing but a known activation can see the layer's product."""
    parents = [(parent, name) for reference, name in _parents.get(layer, ()) if (parent := reference()) is not None]
    if len(parents) != 1 or len(layer.logical_widths) != 2 or len(set(layer.logical_widths)) != 1:
        return None
    if layer.gather_output or (layer.skip_bias_add and layer.bias is not None) or layer._forward_hooks:
        return None
    parent, name = parents[0]
    activation_name = _activation_name(parent, name)
    if activation_name is None or _has_other_users(parent, {name, activation_name.split(".")[0]}):
        return None
    epilogue = _epilogues.of_module(parent.get_submodule(activation_name))
    return None if epilogue is None else Gating(parent, activation_name, epilogue)
