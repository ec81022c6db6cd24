"""The experiments of the DDSG-GAN paper, and the figures that it reports for them."""

from collections.abc import Iterator
from dataclasses import replace

from experiments.experiment import Experiment
from experiments.scales import Scaled

GOALS = {"untargeted": None, "targeted": "next"}
METHODS = {
    "jacobian": "Jacobian + FGSM",
    "jacobian/pgd": "Jacobian + PGD",
    "ddsg/fgsm": "D1 + FGSM",
    "ddsg/pgd": "D1 + PGD",
    "ddsg/once": "DDSG-GAN, one pass",
    "ddsg": "DDSG-GAN, refined",
    "published": "DDSG-GAN, the paper's settings",
    "auto": "`auto`",
    "white-box": "white-box reference",
}
"""After a slash comes the experiment's recraft."""
RIVALS = {
    "equal-advgan": "AdvGAN",
    "equal-dast": "DaST",
    "equal-ddsg/once": "DDSG-GAN, one pass",
    "equal-ddsg": "DDSG-GAN, refined",
}

REPORTED = ("jacobian", "jacobian/pgd", "ddsg/fgsm", "ddsg/pgd", "equal-advgan", "equal-dast", "ddsg/once")
# Per cent, in the order of REPORTED.
SUCCESS = {
    "mnist-a-untargeted": (69.4, 68.0, 74.1, 90.2, None, 76.4, 100),
    "mnist-b-untargeted": (74.7, 70.6, 77.1, 82.8, None, 82.3, 99.9),
    "mnist-c-untargeted": (69.2, 67.4, 73.5, 91.3, None, 68.4, 100),
    "mnist-a-targeted": (11.3, 24.9, 18.3, 50.3, 93.4, 28.7, 98.0),
    "mnist-b-targeted": (17.6, 22.3, 25.1, 53.9, 90.1, 40.3, 97.6),
    "mnist-c-targeted": (11.0, 29.3, 18.0, 65.8, 94.02, 25.6, 94.6),
    "cifar10-untargeted": (79.5, 20.7, 84.4, 86.9, None, 68.0, 89.5),
    "cifar10-targeted": (7.6, 4.7, 19.5, 16.9, 78.47, 18.4, 79.4),
}
D1_ACCURACY_AND_AGREEMENT = {
    "mnist-a-untargeted": (99.33, 99.19),
    "mnist-b-untargeted": (99.01, 99.04),
    "mnist-c-untargeted": (99.16, 99.13),
    "mnist-a-targeted": (99.29, 99.19),
    "mnist-b-targeted": (99.12, 99.16),
    "mnist-c-targeted": (99.27, 99.22),
}

_POOL = Scaled(32, 20_000, 60_000)
_EFFORT = Scaled(0.0001, 1.0, 1.0)
_TENTH = Scaled(_EFFORT.smoke, 0.1, 0.05)
"""Of the default, at `cpu` scale. A GPU takes 20 times the arithmetic for the same effort."""
_ONE_TRY = {"tries": 1, "steps": Scaled(2, 30, 40)}
_ONCE = {"once": {"steps": 0}}
_OTHER_ENDINGS = _ONCE | {method: {"final": method} for method in ("fgsm", "pgd")}


def _trained(name: str, target: str, threat: dict, attack: str, queries: Scaled, **settings: object) -> Experiment:
    options = {**threat, "access": "label", "attack": attack, "settings": {"effort": _EFFORT, **settings}}
    return Experiment(name, target, queries, options, pool=_POOL)


def _white_box(case: str, target: str, threat: dict) -> Experiment:
    """Its audit has no budget for an attack."""
    return Experiment(f"{case}-white-box", target, Scaled(0, 0, 0), {**threat, "attack": "square"}, white_box=True)


def _auto(case: str, target: str, threat: dict, each: int) -> Experiment:
    auto = _trained(f"{case}-auto", target, threat, "auto", Scaled(40, 200 * (each - 1), 1000 * (each - 1)))
    return replace(auto, pool=Scaled(32, 5000, 5000))


def _published(case: str, target: str, threat: dict, preset: str, full_queries: int) -> Experiment:
    """At `cpu` scale, the pool's own answers and as many passes of queries as fit in an hour."""
    d1, pool, asked = ("resnet18", 20_000, 121_000) if preset == "cifar10" else ("cnn", 10_000, 41_000)
    queries = Scaled(14, asked, full_queries)
    published = _trained(f"{case}-published", target, threat, "ddsg", queries, preset=preset, d1=d1)
    return replace(published, pool=Scaled(4, pool, 20_000))


def _at_equal_means(case: str, target: str, threat: dict, *, photographs: bool) -> Iterator[Experiment]:
    """One surrogate network and one budget. DaST has no `effort`, so they are chosen to cost it the same arithmetic."""
    network, budget, replay = ("backbone", 5000, 0) if photographs else ("cnn", 20_000, 2)
    budget *= 3 if threat["target"] else 1
    queries = Scaled(100, budget, 10 * budget)
    for attack, recrafts in (("ddsg", _ONCE), ("advgan", {})):
        generator = _trained(f"{case}-equal-{attack}", target, threat, attack, queries, effort=_TENTH, d1=network)
        yield replace(generator, pool=Scaled(32, 5000, 20_000), recrafts=recrafts)
    dast = {"architecture": network, "replay": replay, "method": "pgd", **_ONE_TRY}
    options = {**threat, "access": "label", "attack": "dast", "settings": dast}
    yield Experiment(f"{case}-equal-dast", target, queries, options)


def _linf_case(case: str, target: str, threat: dict, queries: Scaled, auto: int, preset: str) -> Iterator[Experiment]:
    """All the rows of Table 4, 5 or 7 for one model and goal."""
    jacobian = {"initial": Scaled(16, 150, 150), "step": 1.0, "rounds": 30, "method": "fgsm", **_ONE_TRY}
    seeds = _trained(f"{case}-jacobian", target, threat, "jacobian", Scaled(50, 6000, 18_000), **jacobian)
    seeds.options["settings"]["effort"] = Scaled(0.0002, 0.05, 0.05)
    seeds = replace(seeds, pool=jacobian["initial"])
    wide = replace(seeds, options=seeds.options | {"eps": 0.4})
    if preset == "cifar10":
        # The paper gives FGSM a bound of 0.4 here, and PGD the usual one.
        yield wide
        pgd = seeds.options["settings"] | {"method": "pgd"}
        yield replace(seeds, name=f"{case}-jacobian-pgd", options=seeds.options | {"settings": pgd})
    else:
        yield replace(wide, recrafts={"pgd": {"method": "pgd"}})
    ddsg = _trained(f"{case}-ddsg", target, threat, "ddsg", queries)
    # These rows are nearer to the paper's figures than 200 images can tell apart.
    wider = Scaled(8, 1000, 1000) if preset == "mnist-linf" else 0
    yield replace(ddsg, recrafts=_OTHER_ENDINGS, wider=wider, pictured=True)
    if case == "cifar10-untargeted":
        yield replace(_trained(f"{case}-no-wave", target, threat, "ddsg", queries, wave=False), recrafts=_ONCE)
    yield _published(case, target, threat, preset, queries.full)
    yield from _at_equal_means(case, target, threat, photographs=preset == "cifar10")
    yield _auto(case, target, threat, auto)
    yield _white_box(case, target, threat)


def _linf_tables() -> Iterator[Experiment]:
    for place, (goal, target) in enumerate(GOALS.items()):
        queries = Scaled(100, *[(300_000, 1_000_000)[place]] * 2)
        for model in "abc":
            threat = {"eps": 0.3, "target": target}
            yield from _linf_case(
                f"mnist-{model}-{goal}", f"mnist_{model}", threat, queries, (40, 200)[place], "mnist-linf"
            )
        threat = {"eps": "8/255", "target": target}
        yield from _linf_case(f"cifar10-{goal}", "cifar10_resnet32", threat, queries, (110, 250)[place], "cifar10")


def _table_6() -> Iterator[Experiment]:
    """The paper's distance for Boundary and OPT is the one that they reach, and no bound."""
    threat = {"norm": "l2", "eps": 1.85}
    for attack, eps, each in (("bandits", 1.99, 2771), ("boundary", "min", 13_630), ("opt", "min", 12_925)):
        options = {"norm": "l2", "eps": eps, "attack": attack}
        yield Experiment(f"mnist-d-{attack}", "mnist_d", Scaled(200, 200 * 500, 1000 * each), options)
    # The paper's count of queries is a mean over the images, so the generator is given enough of them to share it.
    images, effort = Scaled(4, 1000, 1000), Scaled(_EFFORT.smoke, 2.5, 5.0)
    d1 = Scaled("smooth", "smooth", "auto")
    ddsg = _trained("mnist-d-ddsg", "mnist_d", threat, "ddsg", Scaled(100, 1_431_000, 1_431_000), effort=effort, d1=d1)
    yield replace(ddsg, images=images, recrafts=_ONCE)
    yield _published("mnist-d", "mnist_d", threat, "mnist-l2", ddsg.queries.full)
    yield _auto("mnist-d", "mnist_d", threat, 100)
    yield replace(_white_box("mnist-d", "mnist_d", threat), images=images)


def _table_8() -> Iterator[Experiment]:
    threat, target = {"norm": "l2", "eps": 4.6}, "tiny_imagenet_resnet34"
    for depth in (18, 50):
        name, d1 = f"tiny-imagenet-resnet{depth}", f"timm:resnet{depth}.a1_in1k"
        ddsg = _trained(
            name, target, threat, "ddsg", Scaled(40, 20_000, 50_000), d1=d1, effort=_EFFORT._replace(cpu=2.0)
        )
        yield replace(ddsg, pool=Scaled(16, 12_000, 12_000), recrafts=_ONCE)
    yield _white_box("tiny-imagenet", target, threat)


def _variants() -> Iterator[Experiment]:
    """Model C, untargeted, with one part changed at a time; and ImageNet, the paper's future work."""
    changes = {
        "whole": {},
        "dense": {"generator": "dense"},
        "no-d2": {"realism": 0},
        "strong-d2": {"realism": 1},
        "no-queue": {"queue": 64},
    }
    queries = Scaled(100, 20_000, 20_000)
    for name, settings in changes.items():
        variant = _trained(
            f"variant-{name}", "mnist_c", {"eps": 0.3}, "ddsg", queries, steps=0, effort=_TENTH, **settings
        )
        yield replace(variant, pool=Scaled(32, 2000, 2000))
    photos = _trained("imagenet-ddsg", "imagenet_resnet34", {"eps": "8/255"}, "ddsg", Scaled(20, 5000, 5000))
    yield replace(photos, pool=Scaled(4, 50, 50), images=Scaled(2, 50, 50), recrafts=_OTHER_ENDINGS)


EXPERIMENTS = [*_linf_tables(), *_table_6(), *_table_8(), *_variants()]
