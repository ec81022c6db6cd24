"""Started by torchrun for test_ranks. Each rank writes down what it saw."""

import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from toys import Toy

import feint
from feint import ranks
from feint.surrogates.replay_buffer import Samples
from feint.surrogates.training import Trainer, match_labels

RANK = int(os.environ["RANK"])


def audit(model, **options):
    toy = Toy()
    options = {"pool": toy.images(60, seed=2)[0], "eps": "48/255", "budget": 600, "distributed": True, **options}
    return feint.audit(model, *toy.images(8), **options)


def counted(attack, **options):
    toy = Toy()
    result = audit(toy, attack=attack, **options)
    return {"summary": result.summary, "total": result.queries["total"], "asked": toy.count}


def refusal(model, **options):
    try:
        audit(model, attack="square", **options)
    except feint.FeintError as error:
        return str(error)


def failing_on_rank_one(batch, toy=Toy()):  # noqa: B008
    if RANK and toy.count > 20:
        raise ConnectionError
    return toy(batch)


def weights_after_a_step():
    torch.manual_seed(0)
    network = torch.nn.Linear(5, 3)
    # In float32, so that rounding cannot hide a wrong gradient.
    with patch("feint.surrogates.precision.has_bfloat16", return_value=False):
        Trainer(network, "sgd").step(Samples(torch.randn(9, 5), torch.arange(9) % 3, None), match_labels, 0.5)
    return network.weight.tolist()


torch.distributed.init_process_group("gloo")
seen = {
    "ddsg": counted("ddsg", settings={"effort": 0.003}),
    "linear-ensemble": counted("linear-ensemble", settings={"rounds": 1, "substitutes": 2, "steps": 5}),
    "dast": counted("dast", settings={"replay": 0, "steps": 5, "tries": 1}),
    "transfer": counted("transfer", surrogates=[Toy().twin()]),
    "out of time": audit(Toy(), attack="ddsg", budget=10**6, max_time=0.5).data["stopped"],
    "other model": refusal(Toy(seed=RANK).twin()),
    "outage": refusal(failing_on_rank_one, eps="2/255"),
    "step alone": weights_after_a_step(),
}
with ranks.joined():
    seen["step together"] = weights_after_a_step()
torch.distributed.destroy_process_group()
(Path(sys.argv[1]) / f"rank-{RANK}.json").write_text(json.dumps(seen))
