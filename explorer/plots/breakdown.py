"""Where the best design's time and energy go, and where its kernels sit under the roofline."""

from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes

from explorer import columns
from explorer.outline import Outline, unique
from explorer.plots import marks
from explorer.plots.plan import Plan
from explorer.plots.scales import short_label
from explorer.plots.style import COLORS, INK, MARKERS
from explorer.results import Row

_MOST_WORKLOADS = 3
_MOST_OPERATIONS = 12
_ENERGY_PART = "_energy_j"


def roofline(outline: Outline) -> Plan | None:
    name, design = outline.focus or ("", {})
    workloads = _workloads(outline)
    if not any(_on_roofline(row) for rows in workloads.values() for row in rows):
        return None
    peak_tflops, tbytes_per_s = design["peak_flops"] / 1e12, design["bandwidth_bytes_per_s"] / 1e12
    ridge = peak_tflops / tbytes_per_s
    names = unique(row["name"] for rows in workloads.values() for row in rows if _on_roofline(row))

    def draw(panels: list[Axes]) -> None:
        keys = {}
        for axes, (workload, rows) in zip(panels, workloads.items(), strict=True):
            rows = [row for row in rows if _on_roofline(row)]
            intensities = [row["flops"] / row["dram_bytes"] for row in rows]
            for row, intensity in zip(rows, intensities, strict=True):
                turn, hue = divmod(names.index(row["name"]), len(COLORS))
                marker = MARKERS[(hue + turn) % len(MARKERS)]
                paint: dict = {"color": COLORS[hue], "marker": marker, "ms": 5.5, "ls": "none"}
                axes.plot(intensity, row["flops"] / row["time_s"] / 1e12, mfc="none", **paint)
                keys[row["name"]] = marks.key(short_label(row["name"]), mfc="none", **paint)
            span = np.array([min([*intensities, ridge]) / 4, ridge, max([*intensities, ridge]) * 4])
            roof = f"{columns.show('peak_flops', design['peak_flops'])},\n "
            roof += columns.show("bandwidth_bytes_per_s", design["bandwidth_bytes_per_s"])
            axes.loglog(span, np.minimum(peak_tflops, span * tbytes_per_s), color=INK, label=roof)
            axes.set(xlim=span[::2], xlabel="Arithmetic intensity (FLOP per DRAM byte)")
            axes.set_title(short_label(workload) if len(workloads) > 1 else "")
        panels[0].set_ylabel("Achieved rate (TFLOP/s)")
        marks.legend_beside(panels, list(keys.values()))

    caption = (
        f"The {name}'s operations under its roofline. The roof is the MAC array's peak for the "
        "design's inputs; wider formats and vector work have lower ones."
    )
    count = len(workloads)
    size = (2.7 + 3.1 * count, max(3.3, 0.8 + 0.165 * len(names)))
    return Plan("roofline", caption, draw, size, panels=count, ncols=count)


def time_and_energy(outline: Outline) -> Plan | None:
    workloads = _workloads(outline)
    if not workloads:
        return None
    every = [row for rows in workloads.values() for row in rows]
    parts = unique(key for row in every for key in row if key.endswith(_ENERGY_PART))
    parts = [part for part in parts if any(row.get(part) for row in every)] or ["energy_j"]

    def draw(panels: list[Axes]) -> None:
        pairs = zip(panels[::2], panels[1::2], workloads.items(), strict=True)
        for of_time, of_energy, (workload, rows) in pairs:
            title = f"{short_label(workload)}: " if len(workloads) > 1 else ""
            _stack(of_time, rows, ["time_s"], title + "time", "time_s")
            _stack(of_energy, rows, parts, title + "energy", "energy_j")
            of_time.set_yticks(range(len(rows)), [short_label(row["name"]) for row in rows])
            of_energy.set_yticks(range(len(rows)), [])
            bounds = [row["bound"] for row in rows]
            of_time.bar_label(of_time.containers[0], bounds, padding=3, fontsize=7)
            of_time.margins(x=0.3)
        marks.legend_beside(panels)

    name = outline.focus[0] if outline.focus else "design"
    caption = f"The {name}'s time, with what bounds each operation, and its energy by component."
    height = 1.0 + 0.19 * max(map(len, workloads.values()))
    size = (7.0, max(2.2, height * len(workloads)))
    return Plan("breakdown", caption, draw, size, panels=2 * len(workloads), ncols=2)


def _stack(axes: Axes, rows: list[Row], parts: list[str], title: str, total: str) -> None:
    amounts = np.array([[row.get(part) or 0.0 for row in rows] for part in parts])
    unit = columns.unit_for(total, amounts.sum(axis=0).max())
    starts = np.cumsum(amounts, axis=0) - amounts
    for index, part in enumerate(parts):
        component = part != total
        axes.barh(
            range(len(rows)),
            amounts[index] / unit.size,
            left=starts[index] / unit.size,
            color=COLORS[index % len(COLORS)] if component else COLORS[-1],
            label=columns.words(part).removesuffix(" energy") if component else None,
        )
    axes.set(xlabel=columns.label(total, unit), ylim=(len(rows) - 0.4, -0.6))
    axes.set_title(f"{title[0].upper()}{title[1:]}, {columns.show(total, amounts.sum())} in all")
    axes.grid(False, axis="y")


def _workloads(outline: Outline) -> dict[str, list[Row]]:
    listed = [item for item in (outline.result.breakdown or {}).items() if item[1]]
    return {workload: _longest_first(rows) for workload, rows in listed[:_MOST_WORKLOADS]}


def _longest_first(rows: list[Row]) -> list[Row]:
    """The operations that take longest, and then all the others as one."""
    rows = sorted(rows, key=lambda row: -(row["time_s"] or 0))
    if len(rows) <= _MOST_OPERATIONS:
        return rows
    shown, rest = rows[: _MOST_OPERATIONS - 1], rows[_MOST_OPERATIONS - 1 :]
    summed: dict[str, float] = defaultdict(float)
    for row in rest:
        for key, value in row.items():
            summed[key] += value if columns.is_number(value) else 0
    return [*shown, {**summed, "name": f"{len(rest)} others", "bound": "", "flops": 0}]


def _on_roofline(row: Row) -> bool:
    return all(row.get(key) for key in ("flops", "dram_bytes", "time_s"))
