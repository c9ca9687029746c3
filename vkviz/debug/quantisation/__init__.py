"""Where quantisation hurts a model, and why."""

from vkviz.debug.quantisation.causes import Culprit
from vkviz.debug.quantisation.ranking import LayerLoss, Ranking, rank_layers

__all__ = ["Culprit", "LayerLoss", "Ranking", "rank_layers"]
