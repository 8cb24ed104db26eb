import csv

import pytest

import explorer
from studies import _next_unit, next_fp4_unit, next_fp8_unit


@pytest.mark.parametrize("module", [next_fp8_unit, next_fp4_unit])
def test_the_swept_space_and_the_real_units_are_valid_studies(module):
    for keys in (module.SPACE, *module.REAL_UNITS.values()):
        study = explorer.load_study(_next_unit.study_of("test", module.CHIP | keys))
        assert study.size > 100 if keys is module.SPACE else study.size == 1


@pytest.mark.slow
def test_the_next_fp8_unit_needs_fewer_bits_with_promotion(tmp_path):
    next_fp8_unit.run(tmp_path)
    with (tmp_path / "cheapest_within_limit.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    promoted = [int(row["frac_bits"]) for row in rows if row["promote_every"] != "0"]
    plain = [int(row["frac_bits"]) for row in rows if row["promote_every"] == "0"]
    assert min(next_fp8_unit.SPACE["frac_bits"]) < min(promoted) <= max(promoted) < min(plain)
    assert (tmp_path / "error_vs_cost.pdf").exists()
