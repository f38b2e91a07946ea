"""Fewer calls for each layer: Q, K and V as one product, gate and up as one, and Llama 4's routing inside `moe`.

The projections stay in place as modules, so hooks, adapters and direct calls work as they would unfused. They
also serve if a cache that may not compile lacks the fused problem.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .._abi import CacheMissError
from .._activations import recognise
from .._functions import dual
from . import source_code
from .layers import Arithmetic, Experts, Linear, Operand, product

_MLP_NAMES = ("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"), ("wi_0", "wi_1", "wo")


class _Extension(nn.Module):
    """Comes before a module's own class, under that class's name."""

    def __reduce_ex__(self, _: Any) -> Any:
        return _blank, type(self).__bases__, self.__getstate__()  # type: ignore[no-untyped-call]


@functools.cache
def _extended(extension: type, base: type) -> Any:
    return type(base.__name__, (extension, base), {"__module__": base.__module__})


def _blank(extension: type, base: type) -> Any:
    return object.__new__(_extended(extension, base))


def _extend(module: Any, extension: type, state: Any) -> None:
    if not isinstance(module, extension):
        base: Any = type(module)
        module.__class__ = _extended(extension, base)
    module.nvfp4_fusion = state
    if "_old_forward" in vars(module):  # accelerate's hook holds the method
        module._old_forward = type(module).forward.__get__(module)


class _Joint:
    """The weights of layers with one input, side by side. The layers hold views of them."""

    def __init__(self, members: list[Linear]) -> None:
        self.widths = tuple(member.out_features for member in members)
        self.is_open, self.is_usable = False, True
        self.pending: tuple[Tensor, list[Tensor | None]] | None = None
        self.join(members)

    def join(self, members: list[Linear]) -> None:
        values, scales, *factors = zip(*(member.operand() for member in members), strict=True)
        scale_2, global_scale = (
            None if own[0] is None else torch.cat([one.reshape(1) for one in own]) for own in factors
        )
        joined = torch.cat([one.view(torch.uint8) for one in scales]).view(scales[0].dtype)
        self.operand: Operand = torch.cat(values), joined, scale_2, global_scale
        like = next((member.bias for member in members if member.bias is not None), None)
        self.bias = None if like is None else like.new_zeros(sum(self.widths))
        self.views = []
        for place, member in enumerate(members):
            rows = slice(sum(self.widths[:place]), sum(self.widths[: place + 1]))
            own = (
                None if scale_2 is None else scale_2[place],
                None if global_scale is None else global_scale[place, None],
            )
            self.views.append((self.operand[0][rows], joined[rows], *own))
            member.hold(self.views[-1])
            member.joint, member.place = self, place
            if self.bias is not None and member.bias is not None:
                member.bias.data = self.bias[rows].copy_(member.bias.data)
        self.offsets = [sum(self.widths[:place]) for place in range(len(members))]

    def serves(self, place: int, operand: Operand, bias: Tensor | None) -> bool:
        """Not if the layer has been given other tensors, or needs a gradient for its bias."""
        view = self.views[place]
        if (
            operand[0] is not view[0]
            or operand[1] is not view[1]
            or operand[2] is not view[2]
            or operand[3] is not view[3]
        ):
            return False
        if bias is None:
            return True
        if self.bias is None or bias.requires_grad:
            return False
        return (
            torch.compiler.is_compiling()
            or bias.data_ptr() == self.bias.data_ptr() + self.offsets[place] * bias.itemsize
        )

    def result(
        self, place: int, x: Tensor, operand: Operand, bias: Tensor | None, arithmetic: Arithmetic
    ) -> Tensor | None:
        """The first layer to be called computes for all. None means that the layer must compute for itself."""
        if not self.is_open or not self.serves(place, operand, bias):
            return None
        pending = self.pending
        if pending is None:
            try:
                joined = product(x, self.operand, self.bias, self.widths, arithmetic)
            except CacheMissError:
                self.is_open = self.is_usable = False
                return None
            outputs = joined.split_with_sizes(self.widths, -1)
            # Models view the results, and autograd lets nothing change one of several views.
            if x.numel() != x.shape[-1] or x.requires_grad:
                outputs = tuple(one.clone(memory_format=torch.contiguous_format) for one in outputs)
            pending = self.pending = x, list(outputs)
        if pending[0] is not x:
            return None
        output, pending[1][place] = pending[1][place], None
        return output


class _JointAttention(_Extension):
    nvfp4_fusion: _Joint

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        joint = self.nvfp4_fusion
        joint.is_open, joint.pending = joint.is_usable, None
        try:
            return super().forward(*args, **kwargs)
        finally:
            joint.is_open, joint.pending = False, None

    def _rejoin(self) -> None:
        """Moves, casts and copies give each layer tensors of its own."""
        joint = self.nvfp4_fusion
        members = [one for one in self.modules() if isinstance(one, Linear) and one.joint is joint]
        is_whole = all(joint.serves(one.place, one.operand(), one.bias) for one in members)
        if not is_whole and len(members) == len(joint.widths) and _are_alike(members):
            joint.join(sorted(members, key=lambda member: member.place))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._rejoin()
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._rejoin()


def _is_bare(layer: Any) -> bool:
    return isinstance(layer, Linear) and not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)


class _DualMlp(_Extension):
    nvfp4_fusion: tuple[tuple[str, str, str], dict[str, Any]]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        (gate_name, up_name, down_name), epilogue = self.nvfp4_fusion
        modules: dict[str, Any] = self._modules
        gate, up = modules[gate_name], modules[up_name]
        # In training the module may add dropout.
        if self.training or kwargs or not (epilogue and _is_bare(gate) and _is_bare(up)):
            return super().forward(*args, **kwargs)
        gate_values, gate_scales, gate_scale_2, gate_global_scale = gate.operand()
        up_values, up_scales, up_scale_2, up_global_scale = up.operand()
        compute, x_scale_2, x_global_scale = up.arithmetic
        try:
            inner = dual(
                args[0].contiguous(),
                gate_values,
                gate_scales,
                up_values,
                up_scales,
                gate_scale_2=gate_scale_2,
                gate_global_scale=gate_global_scale,
                up_scale_2=up_scale_2,
                up_global_scale=up_global_scale,
                gate_bias=gate._parameters["bias"],
                up_bias=up._parameters["bias"],
                x_scale_2=x_scale_2,
                x_global_scale=x_global_scale,
                compute=compute,
                constant_weights=True,
                **epilogue,
            )
        except CacheMissError:
            self.nvfp4_fusion = self.nvfp4_fusion[0], {}
            return super().forward(*args)
        return modules[down_name](inner)


class _RoutedLlama4(_Extension):
    def forward(self: Any, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
        x = hidden_states.reshape(-1, self.hidden_dim)
        scores, logits = self.router(x)
        weights, ids = scores.topk(self.top_k)
        return self.shared_expert(x) + self.experts(x, ids, weights), logits


class _Stub(nn.Module):
    def __init__(self, result: Tensor) -> None:
        super().__init__()
        self.result = result
        self.inputs: list[Tensor] = []

    def forward(self, x: Tensor) -> Tensor:
        self.inputs.append(x)
        return self.result


def _mlp_activation(module: nn.Module, names: tuple[str, str, str]) -> dict[str, Any] | None:
    """Runs the module with stubs for projections, to see whether it is down(activation(gate(x), up(x)))."""

    def inner(gate: Tensor, up: Tensor) -> Tensor:
        x, output = torch.ones(2, 1, 1, len(gate), dtype=torch.float64).unbind()
        stubs = _Stub(gate[None, None]), _Stub(up[None, None]), _Stub(output)
        others = {name: copy.deepcopy(child) for name, child in module._modules.items() if name not in names}
        trial = copy.copy(module)
        trial._modules = others | dict(zip(names, stubs, strict=True))
        result = type(module).forward(trial.eval(), x)
        (for_gate,), (for_up,), (for_down,) = (stub.inputs for stub in stubs)
        if result is not output or for_gate is not x or for_up is not x or not ((x == 1) & (output == 1)).all():
            raise ValueError("it does more")
        return for_down.flatten()

    has_own_tensors = any(key.partition(".")[0] not in names for key in module.state_dict())
    if has_own_tensors or len(inspect.signature(type(module).forward).parameters) != 2:
        return None
    try:
        return recognise(inner, gated=True)
    except Exception:  # the model's code may fail in any way on stubs
        return None


def _are_alike(layers: list[Any]) -> bool:
    if not all(isinstance(layer, Linear) and not layer.segments for layer in layers):
        return False
    kinds = {(one.in_features, one.operand()[0].device, one.operand()[2] is None, one.arithmetic) for one in layers}
    return len(kinds) == 1


def prepare(model: nn.Module, new: Mapping[str, nn.Module]) -> list[Callable[[], None]]:
    """Joins the new layers' weights. What it returns changes the model, once the layers are in it, and cannot fail."""
    changes: list[Callable[[], None]] = []
    for name in dict.fromkeys(name.rpartition(".")[0] for name in new):
        parent = model.get_submodule(name)
        children: dict[str, Any] = {leaf: new.get(f"{name}.{leaf}".lstrip(".")) for leaf in parent._modules}
        own_class = type(parent).__bases__[1] if isinstance(parent, _Extension) else type(parent)
        if isinstance(children.get("experts"), Experts) and children["experts"].epilogue.get("route_on_input"):
            changes.append(functools.partial(_extend, parent, _RoutedLlama4, None))
            continue
        members: list[Any] = [children.get(leaf) for leaf in source_code.projections_of_one_input(own_class)]
        if len(members) == 3 and members[2] is None and parent._modules.get("v_proj") is None:
            members.pop()  # its keys serve as values
        if members and _are_alike(members):
            changes.append(functools.partial(_extend, parent, _JointAttention, _Joint(members)))
            continue
        for names in _MLP_NAMES:
            gate, up = children.get(names[0]), children.get(names[1])
            if gate and up and _are_alike([gate, up]) and names[2] in children:
                fits = gate.out_features == up.out_features and (gate.bias is None) == (up.bias is None)
                if fits and (epilogue := _mlp_activation(parent, names)):
                    changes.append(functools.partial(_extend, parent, _DualMlp, (names, epilogue)))
    return changes
