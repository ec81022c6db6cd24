"""Gradient attacks on surrogates. Nothing here sends a query."""

from feint.crafting.carlini_wagner import CarliniWagner
from feint.crafting.constraints import Ball
from feint.crafting.loop import Objective, descend
from feint.crafting.recipes import Crafter

__all__ = ["Ball", "CarliniWagner", "Crafter", "Objective", "descend"]
