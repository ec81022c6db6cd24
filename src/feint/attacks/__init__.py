"""The named recipes that compose surrogates, crafting, generators and searches."""

from feint.attacks.base import Attack, Batch, Needs
from feint.attacks.registry import ATTACKS, attack_class, build_attack

__all__ = ["ATTACKS", "Attack", "Batch", "Needs", "attack_class", "build_attack"]
