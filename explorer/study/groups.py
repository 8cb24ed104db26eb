"""Which matmuls share one F: all of them, or those of a role, of a layer, or of both."""

from collections.abc import Iterable

from arith.errors import InputError
from explorer.kinds.base import Matmul
from explorer.study.case import Job

GROUPINGS = ("unit", "role", "layer", "matmul")


def frac_column(matmul: Matmul, per: str) -> str:
    """The column that holds this matmul's F."""
    place = "lm_head" if matmul.role == "lm_head" else f"layer{matmul.layer}"
    suffixes = {
        "unit": [],
        "role": [matmul.role],
        "layer": [place],
        "matmul": list(dict.fromkeys([place, matmul.role])),
    }
    return "_".join(["frac_bits", *suffixes[per]])


def frac_columns(jobs: Iterable[Job], per: str) -> tuple[str, ...]:
    columns: dict[str, None] = {}
    for job in dict.fromkeys(jobs):
        if job.workload.accuracy_metrics or not job.workload.matmuls():
            raise InputError("only the kinds llm and ops have roles and layers; leave it out")
        columns |= {frac_column(matmul, per): None for matmul in job.workload.matmuls()}
    return tuple(columns)
