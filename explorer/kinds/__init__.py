"""The kinds of workload that a study can name."""

from explorer.kinds.base import Workload
from explorer.kinds.llm import LlmWorkload
from explorer.kinds.moe import MoeWorkload
from explorer.kinds.ops import OpsWorkload
from explorer.kinds.sampling import SamplingWorkload

KINDS: dict[str, type[Workload]] = {
    "llm": LlmWorkload,
    "moe": MoeWorkload,
    "sampling": SamplingWorkload,
    "ops": OpsWorkload,
}
