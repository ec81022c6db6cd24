"""Training and crafting against the clock."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from speed_tables import Row, Sources, audit, best_time, timed
from torch import nn

import feint
from feint.generators.networks import build_generator
from feint.images import Fit, read_images
from feint.surrogates.tensors import batch_size, to_tensor
from feint.targets import ModelOptions, open_surrogate
from feint.threat import WHITE

_CPU = torch.device("cpu")
_AGREEMENT = 0.94


def carlini_wagner(sources: Sources) -> Iterator[Row]:
    """Both have the model's weights. Foolbox may return float pixels."""
    import foolbox

    trial = sources.trial("mnist-label-targeted", 32)
    _, module = open_surrogate(sources.models / "mnist_c.onnx", trial.images.shape[1:], ModelOptions(device="cpu"))
    unbounded = {"norm": "l2", "eps": "none", "attack": "transfer", "surrogates": [module], "device": "cpu"}
    seconds, result = timed(partial(audit, trial.model, trial, settings={"confidence": 0.1, "steps": 60}, **unbounded))
    yield {
        "Attack": "`transfer`, 5 × 60 steps",
        "Seconds": f"{seconds:.1f}",
        "Median L2": f"{result.summary['median_distance']:.2f}",
    }

    images, goal = torch.from_numpy(trial.images) / WHITE, foolbox.TargetedMisclassification(torch.tensor(trial.goals))
    attack = foolbox.attacks.L2CarliniWagnerAttack(5, 200, stepsize=0.1, initial_const=1)
    model = foolbox.PyTorchModel(module, (0, 1), "cpu")
    seconds, (examples, _, fooled) = timed(partial(attack, model, images, goal, epsilons=None))
    median = np.median(np.where(fooled, (examples - images).flatten(1).norm(dim=1), np.inf))
    yield {"Attack": "Foolbox, 5 × 200 steps", "Seconds": f"{seconds:.1f}", "Median L2": f"{median:.2f}"}


def substitute(sources: Sources) -> Iterator[Row]:
    """From 5,000 labels, with their queries. feint's time is that of a whole audit of 500 images."""
    from art.attacks.extraction import CopycatCNN
    from art.estimators.classification import BlackBoxClassifier, PyTorchClassifier

    trial = sources.trial("mnist-label", 500)
    pool = read_images(trial.pool_file, fit=Fit()).pixels[:5000]
    settings = {"initial": len(pool), "rounds": 0, "effort": 3, "method": "fgsm"}
    options = {"attack": "jacobian", "settings": settings, "pool": pool.transpose(0, 2, 3, 1), "device": "cpu"}
    seconds, result = timed(partial(audit, trial.model, trial, **options))
    agreement = result.data["surrogates"][0]["agreement"]
    yield {"Method": "`jacobian`, no rounds", "Seconds": f"{seconds:.1f}", "Agreement": f"{agreement:.1%}"}

    victim = BlackBoxClassifier(trial.model, pool.shape[1:], trial.classes, clip_values=(0, 1))
    for epochs in (4, 8):
        torch.manual_seed(0)
        network = _model_c()
        optimiser = torch.optim.Adam(network.parameters())
        thief = PyTorchClassifier(network, nn.CrossEntropyLoss(), pool.shape[1:], trial.classes, optimiser)
        copycat = CopycatCNN(victim, batch_size_fit=64, batch_size_query=256, nb_epochs=epochs, nb_stolen=len(pool))
        seconds, stolen = timed(partial(copycat.extract, pool / np.float32(WHITE), thieved_classifier=thief))
        agreement = np.mean(stolen.predict(trial.images / np.float32(WHITE)).argmax(1) == trial.labels)
        yield {
            "Method": f"ART Copycat, {epochs} epochs",
            "Seconds": f"{seconds:.1f}",
            "Agreement": f"{agreement:.1%}",
        }
        if agreement >= _AGREEMENT:
            break


def _model_c() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, width in ((1, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, width, 3), nn.ReLU(), nn.Conv2d(width, width, 3), nn.ReLU(), nn.MaxPool2d(2)]
    dense = [nn.Linear(1024, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)]
    return nn.Sequential(*layers, nn.Flatten(), *dense)


def craft(sources: Sources) -> Iterator[Row]:
    """The generator is barely trained, which makes no difference to its speed."""
    untrained = {"effort": 1e-4, "steps": 0}
    for case in ("mnist-label", "cifar-label"):
        trial = sources.trial(case, 4)
        pixels = read_images(trial.pool_file, fit=Fit()).pixels[:5000]
        images, shape = pixels.transpose(0, 2, 3, 1), pixels.shape[1:]
        run = audit(trial.model, trial, attack="ddsg", pool=images[:8], settings=untrained, device="cpu")
        generator = build_generator("encoder-decoder", shape, 1).eval()
        batches = to_tensor(pixels, _CPU).split(batch_size(shape, _CPU))

        @torch.no_grad()
        def forward(generator: nn.Module = generator, batches: tuple = batches) -> None:
            for batch in batches:
                generator(batch, torch.zeros(len(batch), dtype=torch.int64))

        bare, whole = best_time(forward, 2), best_time(partial(feint.craft, run, images, device="cpu"), 2)
        times = {"Forward pass": f"{bare:.2f} s", "`feint.craft`": f"{whole:.2f} s", "Ratio": f"{whole / bare:.2f}"}
        yield {"Images": f"{len(images):,} at {shape[1]} px", **times}


def on_a_gpu(sources: Sources) -> Iterator[Row]:
    if not torch.cuda.is_available():
        raise SystemExit("the part gpu needs a CUDA device")
    training_set = read_images(sources.data / "mnist" / "train-images-idx3-ubyte.gz", fit=Fit(1)).pixels[
        :, 0, ..., None
    ]
    works = {
        "`ddsg` on all of MNIST": ("mnist-label", {"attack": "ddsg", "pool": training_set, "budget": 300_000}),
        "`auto` on 1,000 CIFAR-10 images": ("cifar-label", {"budget": 110_000}),
    }
    for work, (case, options) in works.items():
        trial = sources.trial(case, 1000)
        model = sources.models / f"{trial.case.model}.onnx"
        seconds, result = timed(partial(audit, model, trial, device="cuda", **{"pool": trial.pool} | options))
        figures = {"Seconds": f"{seconds:.0f}", "Broken": f"{result.success_rate:.1%}"}
        yield {"Work": work, **figures, "Device": torch.cuda.get_device_name()}
