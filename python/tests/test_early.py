"""constant_weights=True among PyTorch's own kernels, some of which let their successors start early too."""

import pytest
import torch
from reference import fp4, half, same_bits

import nvfp4

ON_GPU = torch.cuda.is_available()
WIDTH, LAYERS = (2048, 200) if ON_GPU else (64, 2)


class Chain:
    """Every product reads only signs, so its sums are exact in whichever variant the flag brings."""

    def __init__(self, device, tokens):
        self.first, self.gate, self.up, self.down = (fp4(device, WIDTH, WIDTH) for _ in range(4))
        self.shuffle = torch.eye(WIDTH, dtype=torch.bfloat16)[torch.randperm(WIDTH)].to(device)
        self.start = half(device, tokens, WIDTH).sign()
        self.x, self.y, self.total = (torch.empty_like(self.start) for _ in range(3))

    def run(self, **flag):
        x, y, total = self.x.copy_(self.start), self.y, self.total.zero_()
        for _ in range(LAYERS):
            nvfp4.linear(x, *self.first, weight_scale_2=1, out=y, **flag)
            torch.mm(y.sign_(), self.shuffle, out=x)
            nvfp4.linear(x, *self.down, weight_scale_2=1, residual=total, out=total, **flag)
            nvfp4.dual(x, *self.gate, *self.up, gate_scale_2=2**-6, up_scale_2=1, out=y, **flag)
            torch.sign(y, out=x)
        return total


@pytest.mark.parametrize("tokens", [1, 8, 40])
def test_a_chain_on_reused_buffers_gives_the_same_bits(device, cache_dir, tokens):
    nvfp4.configure(cache_dir=cache_dir, max_tokens=tokens)
    chain = Chain(device, tokens)
    in_turn = chain.run(constant_weights=False).clone()
    assert in_turn.isfinite().all() and chain.x.min() < 0 < chain.x.max()
    assert same_bits(chain.run(constant_weights=True), in_turn)
    if ON_GPU:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            chain.run(constant_weights=True)
        for _ in range(10):
            graph.replay()
            assert same_bits(chain.total, in_turn)
