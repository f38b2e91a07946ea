"""A pass for vLLM's compiler, which moves an RMSNorm, and the addition before it, into the products on either side.

    y = linear(a)                                        summed = linear(a, residual=r)
    normed, summed = fused_add_rms_norm(y, r, w)   ->
    z = dual(normed)                                     z = dual(summed, norm_weight=w)

Anything between them, such as an all-reduce, or any other reader of y or of normed, leaves the graph as it is.
tools/model/deriver.c lists the problems that this makes, so the two must keep to the same rules.
"""

import operator
from typing import Any

import torch
from torch import fx
from vllm.compilation.passes.inductor_pass import InductorPass

from .. import _ops
from .._call import Call

_KEY = "post_grad_custom_post_pass"


def _call_of(node: object, operations: tuple[str, ...]) -> Call | None:
    """With nodes for its tensors."""
    for operation in operations:
        if isinstance(node, fx.Node) and node.target is getattr(torch.ops.nvfp4, operation).default and not node.kwargs:
            arguments: Any = node.args
            return _ops.as_call(operation, *arguments)
    return None


def _set(node: fx.Node, call: Call, **operands: object) -> None:
    node.args = _ops.as_arguments(call._replace(operands=call.operands | operands), fx.Node)
    node.meta.pop("eager_input_vals", None)  # of the old arguments


def _weight(node: fx.Node) -> tuple[fx.Node, bool]:
    """The norm's own weight, and whether 1 is added to it in fp32, as Gemma does."""
    widened: Any = node.args[0] if node.target is torch.ops.aten.add.Tensor and node.args[1:] == (1,) else None
    if widened is not None and widened.target is torch.ops.prims.convert_element_type.default and not node.kwargs:
        return widened.args[0], True
    return node, False


def _normalising_reader(normed: fx.Node, weight: object, variance_size: object = None) -> tuple[fx.Node, Call] | None:
    """The product that alone reads `normed`, with the norm's weight already among its operands."""
    reader = next(iter(normed.users)) if len(normed.users) == 1 else None
    call = _call_of(reader, ("linear", "dual"))
    if reader is None or call is None or variance_size is not None or not isinstance(weight, fx.Node):
        return None
    if call.operation == "linear" and not call.options.sizes:  # neither QKV nor gate and up
        return None
    weight, plus_one = _weight(weight)
    if "norm_weight" in call.operands or weight.meta["val"].dtype != normed.meta["val"].dtype:
        return None
    if [name for name, operand in call.operands.items() if operand is normed] != ["x"]:
        return None
    options = call.options._replace(norm_plus_one=plus_one)
    return reader, Call(call.operation, call.operands | {"norm_weight": weight}, options)


def _fuse_norm(norm: fx.Node) -> None:
    x, weight, epsilon, *rest = norm.args
    if found := _normalising_reader(norm, weight, *rest):
        _set(*found, x=x, norm_eps=epsilon)


def _fuse_addition_and_norm(norm: fx.Node) -> None:
    arguments: Any = norm.args
    product, residual, weight, epsilon, *rest = arguments
    results = {user.args[1]: user for user in norm.users if user.target is operator.getitem}
    call = _call_of(product, ("linear",))
    if call is None or "residual" in call.operands or len(product.users) > 1 or product is residual:
        return
    ours, theirs = product.meta["val"], residual.meta["val"]
    if len(results) != len(norm.users) or 0 not in results or ours.dtype != theirs.dtype or ours.dim() != theirs.dim():
        return
    if found := _normalising_reader(results[0], weight, *rest):
        norm.prepend(product)  # to where the residual is known
        _set(product, call, residual=residual)
        _set(*found, x=product, norm_eps=epsilon)
        if 1 in results:
            results[1].replace_all_uses_with(product)


class NormFusion(InductorPass):
    def __call__(self, graph: fx.Graph) -> None:
        for node in list(graph.nodes):
            if node.target is torch.ops.vllm_ir.rms_norm.default and not node.kwargs:
                _fuse_norm(node)
            elif node.target is torch.ops.vllm_ir.fused_add_rms_norm.default and not node.kwargs:
                _fuse_addition_and_norm(node)

    def uuid(self) -> str:
        return str(self.hash_source(_call_of, _weight, _normalising_reader, _fuse_norm, _fuse_addition_and_norm))


def install(config: Any) -> None:
    """vLLM has room for one such pass, and the user's comes first."""
    if config.parallel_config.tensor_parallel_size == 1:  # vLLM fuses a norm with the all-reduce before it
        config.compilation_config.inductor_compile_config.setdefault(_KEY, NormFusion())
