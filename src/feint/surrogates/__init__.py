"""Networks that stand in for the model, their training, and ways to choose training queries."""

from feint.surrogates.ensemble import Ensemble
from feint.surrogates.replay_buffer import ReplayBuffer, Samples

__all__ = ["Ensemble", "ReplayBuffer", "Samples"]
