"""Attacks that query, each written for one image, and the driver that runs them on many."""

from feint.search.case import Case, Search, Step
from feint.search.driver import Driver

__all__ = ["Case", "Driver", "Search", "Step"]
