"""A seeded sample of the sweep in architectures.py."""

import random

import architectures
import pytest
import torch

ALWAYS = ["deepseek_v3", "gemma4", "nemotron_h", "qwen3_5_moe", "step3p7"]
# Their experts have a norm of their own, and only later versions of transformers have them.
ALWAYS += sorted(architectures.list_all().keys() & {"ergo", "muse_spark"})
SAMPLE = random.Random(15).sample(sorted(architectures.list_all().keys() - set(ALWAYS)), 25)


@pytest.mark.parametrize("model_type", ALWAYS + SAMPLE)
def test_architecture(device, tune, tmp_path, model_type):
    try:
        with torch.no_grad():
            _, unlisted = architectures.check(model_type, tmp_path / "model", device, tune)
    except architectures.CannotBuild as reason:
        (pytest.fail if model_type in ALWAYS else pytest.skip)(str(reason))
    assert not unlisted
