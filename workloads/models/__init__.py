"""Language models as shapes, read from Hugging Face configs."""

from workloads.models.loading import BUILT_IN_MODELS, config_path, load_model
from workloads.models.model import Model

__all__ = ["BUILT_IN_MODELS", "Model", "config_path", "load_model"]
