"""What a result records about its study: enough to read it, cite it and run it again."""

from dataclasses import asdict, replace
from typing import Any

from explorer.accuracy import MAX_SIDE
from explorer.fingerprint import fingerprint, versions
from explorer.hardware.mac import MAC_CONSTANTS
from explorer.metrics import higher_is_better
from explorer.results import FORMAT, to_plain
from explorer.search.explanation import sample_name
from explorer.study.case import Case
from explorer.study.study import Study
from explorer.tabulating import layout


def manifest(study: Study, case: Case) -> dict[str, Any]:
    """The study's record. Constants and K are those of `case`, the best design's."""
    constants = case.chip.constants() | MAC_CONSTANTS
    for name, value in study.mac_constants.items():
        constants[name] = replace(constants[name], value=value, kind="user", source="overridden")
    depths: dict[str, int] = {}
    for job in case.scenario.jobs:
        constants |= job.workload.constants(case.chip)
        for sample in layout(study, job).samples:
            depths[sample_name(study, job.name, sample.pair)] = sample.k
    return to_plain(
        {
            "format": FORMAT,
            "name": study.name,
            "study": study.resolved,
            "fingerprint": fingerprint(study),
            "versions": versions(),
            "seed": study.seed,
            "input_hashes": study.input_hashes,
            "axes": {name: axis.values for name, axis in study.axes.items()},
            "goal": study.goal.describe(),
            "higher_is_better": sorted(higher_is_better(case.scenario)),
            "base": case.chip.name,
            "k": depths,
            "constants": {name: asdict(constant) for name, constant in constants.items()},
            "notes": study_notes(study),
        }
    )


def study_notes(study: Study) -> list[str]:
    """What could mislead a reader of this study's results."""
    jobs = dict.fromkeys(job for case in study.representative_cases() for job in case.scenario.jobs)
    notes = [note for job in jobs for note in job.workload.notes()]
    goal_metrics = [metric.rpartition(".")[2] for metric in study.goal.metrics]
    on_tensors = any(job.workload.matmuls() for job in jobs)
    inputs = study.axes["inputs"].values if "inputs" in study.axes else ()
    if on_tensors and len(inputs) > 1 and "total_error" not in goal_metrics:
        notes.append(
            "Warning: inputs is swept without a limit on total_error. `error` leaves out "
            'quantisation, so it flatters narrow formats; add one such as "total_error <= 0.05".'
        )
    for signed in ("bias", "gain_error"):
        if (
            goal_metrics.count(signed) == 1
            and len([c for c in study.goal.constraints if c.metric.endswith(signed)]) < 2
        ):
            notes.append(f"Warning: {signed} has a sign; write abs({signed}) to limit its size.")
    if on_tensors and any(max(len(pair.a), pair.b.shape[1]) > MAX_SIDE for pair in study.pairs):
        notes.append(
            f"Accuracy is measured on at most {MAX_SIDE} evenly spaced rows of a and columns of b."
        )
    return list(dict.fromkeys(notes))
