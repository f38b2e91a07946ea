"""Asking about a call without making it."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec

from torch import Tensor

from . import _abi, _call, _launch, _problems, _runtime
from ._functions import PRODUCTS, stated_alpha

_Arguments = ParamSpec("_Arguments")


class Support(NamedTuple):
    """True if the call would find kernels. If not, `reason` says why."""

    reason: str = ""

    def __bool__(self) -> bool:
        return not self.reason


def _keywords(function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    if function not in PRODUCTS:
        names = ", ".join(f"nvfp4.{product.__name__}" for product in PRODUCTS)
        raise TypeError(f"function is {function!r}; it must be one of {names}")
    bound = inspect.signature(function).bind(*arguments, **keywords)
    bound.apply_defaults()
    given = dict(bound.arguments)
    if "alpha" in given:
        given["alpha"] = stated_alpha(given["alpha"], given["activation"])
    return given | {"clamp_limit": given.get("clamp_limit") or None}


def _problem(operation: str, keywords: dict[str, Any]) -> tuple[_runtime.Context, str]:
    call = _call.from_keywords(operation, keywords)
    if operation == "grouped" and not call.parts("x"):
        raise ValueError("there are no groups, and so there is nothing to plan")
    matrices = (value for name, value in call.operands.items() if _call.keyword(name) in _call.MATRICES)
    device = next((tensor.device for tensor in matrices if not tensor.is_meta), call.x.device)
    context = _runtime.context(device)
    call = _launch.ready(call, device)
    if device.type != "meta":
        real = [
            (name, value) for name, value in call.operands.items() if isinstance(value, Tensor) and not value.is_meta
        ]
        _launch.require_one_device(real, device)
    problem = _problems.describe(call, context.settings)
    if not problem.text:
        raise ValueError("there are no batches, and so there is nothing to plan")
    _launch.match_operands(call, problem)
    return context, problem.text


def plan(function: Callable[_Arguments, Any], /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> str:
    """Compiles and loads what `function(*arguments, **keywords)` needs, launches nothing, and returns its problem.

    `function` is one of the products, such as `nvfp4.linear`. Any tensor may be on "meta". The plan serves every
    count of tokens, and every weight of the same shape and strides.
    """
    given = _keywords(function, arguments, keywords)
    context, text = _problem(function.__name__, given)
    context.plan(text)
    return _runtime.canonical(text)


def supported(
    function: Callable[_Arguments, Any], /, *arguments: _Arguments.args, **keywords: _Arguments.kwargs
) -> Support:
    """Whether this GPU has kernels for a call, given as for `plan`. Compiles nothing."""
    given = _keywords(function, arguments, keywords)
    try:
        context, text = _problem(function.__name__, given)
        context.require_support(text)
    except (TypeError, ValueError, _abi.Error) as refusal:
        return Support(str(refusal))
    return Support()
