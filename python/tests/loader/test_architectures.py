"""A seeded sample of the sweep in architectures.py."""

import random

import architectures
import pytest
import torch

POPULAR = ["deepseek_v3", "gemma4", "nemotron_h", "qwen3_5_moe", "step3p7"]
SAMPLE = random.Random(15).sample(sorted(architectures.list_all().keys() - set(POPULAR)), 25)


@pytest.mark.parametrize("model_type", POPULAR + SAMPLE)
def test_architecture(device, tune, tmp_path, model_type):
    try:
        with torch.no_grad():
            _, unlisted = architectures.check(model_type, tmp_path / "model", device, tune)
    except architectures.CannotBuild as reason:
        (pytest.fail if model_type in POPULAR else pytest.skip)(str(reason))
    assert not unlisted
