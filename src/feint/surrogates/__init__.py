"""Networks that stand in for the model, their training, and ways to choose training queries."""

from feint.surrogates.ensemble import Ensemble
from feint.surrogates.lessons import Lessons

__all__ = ["Ensemble", "Lessons"]
