"""Training objectives, which map a center word to its output rows and labels."""

from growvec.objectives.base import Objective
from growvec.objectives.hierarchical_softmax import HierarchicalSoftmax
from growvec.objectives.negative_sampling import AliasSampler, ReservoirSampler
from growvec.settings import Settings
from growvec.storage.schema import Arrays


def create_objective(settings: Settings, arrays: Arrays | None = None) -> Objective:
    if settings.hs:
        return HierarchicalSoftmax(arrays)
    if settings.noise == "reservoir":
        return ReservoirSampler(settings, arrays)
    return AliasSampler(settings, arrays)
