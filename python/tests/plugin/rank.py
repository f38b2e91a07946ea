"""One of two ranks on the simulator: rank.py FOLDER CACHE CASES RANK. Saves each case's logits and problems."""

import json
import logging.handlers
import sys

import simulator
import torch

import nvfp4

simulator.start()

import pretend  # noqa: E402

folder, cache_dir, given, rank = sys.argv[1:]
ids, cases = json.loads(given)
log = logging.handlers.BufferingHandler(1 << 20)
logging.getLogger("nvfp4").addHandler(log)
logging.getLogger("nvfp4").setLevel(logging.DEBUG)
for number, (model, spreads_experts) in enumerate(cases):
    nvfp4.configure(cache_dir=cache_dir, max_tokens=8)
    config = pretend.config(model, tensor_parallel_size=2, enable_expert_parallel=spreads_experts)
    with pretend.rank_of(config, f"{folder}/store{number}", int(rank)):
        logits = pretend.logits(pretend.load(config), config, torch.tensor(ids))
    torch.save({"logits": logits, "problems": pretend.problems(log.buffer)}, f"{folder}/{number}-{rank}.pt")
    log.flush()
