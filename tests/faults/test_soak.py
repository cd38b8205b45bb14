"""Many random faults on one deployment of each profile. SOAK_FAULTS says how many, and SOAK_SEED which."""

import os
import secrets
from random import Random

import pytest

from tests.faults.faults import FAULTS

SEED = os.environ.get("SOAK_SEED") or secrets.token_hex(4)
COUNT = int(os.environ.get("SOAK_FAULTS") or 100)


@pytest.mark.soak
@pytest.mark.timeout(120 * (COUNT + 1))
def test_every_acknowledged_run_outlives_random_faults(lab, capsys):
    for number in range(1, COUNT + 1):
        # How many random numbers a fault draws depends on timing, so each fault gets its own generator.
        random = Random(f"{SEED} {number}")
        fault = random.choice(FAULTS)
        with capsys.disabled():
            print(f"\nSOAK_SEED={SEED}, fault {number} of {COUNT}: {fault.__name__}", end="", flush=True)
        fault(lab, random)
        lab.check()
    lab.check(again=True)
