"""What runs on a chip: model shapes, operation counts, MoE layers and sampling."""

from workloads.models import Model, load_model

__all__ = [
    "Model",
    "load_model",
]
