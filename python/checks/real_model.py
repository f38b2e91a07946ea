"""The real language model of these checks, and a text for it."""

from typing import Any

import torch
from transformers import AutoModelForCausalLM

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = """The river runs through the middle of the town, and in the spring the water is high enough to cover the lower
road. People who live there know this well, so they keep their cars on the hill and walk to work. Some years ago the
city made a plan to build a new bridge, but there was never enough money, and the old one is still in use today.
Children stand on it after school to watch the boats go by. When the weather is good, you can see all the way to the
sea from the top of the church, and on a clear night the light of the next town shows in the north. Most of the young
people leave to study or to find work, but many of them come back when they have a family of their own."""


def load(layers: int | None = None, vocabulary: int | None = None, name: str = NAME) -> Any:
    """The model, or its first layers and vocabulary rows."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    model.resize_token_embeddings(vocabulary)
    model.model.layers = model.model.layers[:layers]
    model.config.num_hidden_layers = len(model.model.layers)
    return model
