"""A model's files, in a folder or on the Hugging Face Hub."""

import importlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import ml_dtypes  # noqa: F401  (teaches NumPy, and so safetensors, what bfloat16 is)
import numpy as np
from safetensors import SafetensorError, safe_open

from arith.errors import InputError

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WEIGHT_TYPES = ("BF16", "F16", "F32", "F64")


@dataclass(frozen=True)
class ModelFiles:
    """Where a model's files come from. Those on the Hub are fetched when first asked for."""

    name: str

    def fetch(self, *patterns: str) -> Path:
        """The folder that holds the files, as far as the model has them."""
        if Path(self.name).expanduser().is_dir():
            return Path(self.name).expanduser()
        if not _HUB_NAME.fullmatch(self.name) or Path(self.name).exists():
            raise InputError(
                f"{self.name}: no such model; give the folder that holds its config.json and "
                "weights, or a Hub name such as HuggingFaceTB/SmolLM2-135M"
            )
        hub = import_extra("huggingface_hub")
        try:
            return Path(hub.snapshot_download(self.name, allow_patterns=list(patterns)))
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{self.name}: not a folder, and the Hub did not deliver it ({cause}). Check the "
                "name and the network; a gated model needs `hf auth login`"
            ) from None


class Checkpoint:
    """The tensors in a folder's .safetensors files. Each is read when it is used."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[str, safe_open] = {}
        paths = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.safetensors"))
        if not paths:
            raise InputError(
                f"{folder}: holds no .safetensors weights. Pickled ones (.bin, .pt) are never "
                "loaded; convert them with transformers' save_pretrained"
            )
        for path in paths:
            try:
                file = safe_open(path, framework="numpy")
            except (SafetensorError, OSError) as error:
                raise InputError(f"{path}: damaged ({error}); download it again") from None
            if twice := self._files.keys() & set(file.keys()):
                raise InputError(
                    f"{path}: {min(twice)} is also in another file; keep one set of weights"
                )
            self._files |= dict.fromkeys(file.keys(), file)

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def __getitem__(self, name: str) -> np.ndarray:
        return self._files[name].get_tensor(name)

    def require(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Check from the headers that these tensors are there, as floats of these shapes."""
        for name, shape in shapes.items():
            if name not in self:
                raise InputError(
                    f"{self.folder}: the weights lack {name}; check that every shard is there"
                )
            header = self._files[name].get_slice(name)
            if header.get_dtype() not in _WEIGHT_TYPES:
                raise InputError(
                    f"{self.folder}: {name} is quantised to {header.get_dtype()}; "
                    "use the model's unquantised weights"
                )
            if tuple(header.get_shape()) != shape:
                raise InputError(
                    f"{self.folder}: {name} has the shape {header.get_shape()}, but config.json "
                    f"implies {list(shape)}; use the config that came with the weights"
                )


def import_extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"pretrained models need {module}: pip install 'mma-explorer[models]'"
        ) from None
