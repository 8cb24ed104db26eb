"""What runs on a chip: model shapes, operation counts, MoE layers and sampling."""

from workloads.models import Model, load_model
from workloads.sampling.exact import top_k
from workloads.sampling.sampler import sample, token_probabilities

__all__ = [
    "Model",
    "load_model",
    "sample",
    "token_probabilities",
    "top_k",
]
