"""The shared rule for what joins and filters lose."""

import numpy as np
import pytest

from raremap.analysis import AnalysisKey
from raremap.diagnostics import Diagnostics
from raremap.errors import InputError
from raremap.losses import Loss, LossName, check_loss

INDICES = np.arange(1000)


def summarise_loss(accepted=(), **fields):
    loss = Loss(name=LossName.SAMPLE_IDS, unit="items", description="are absent", likely_cause="A cause.", **fields)
    diagnostics = Diagnostics()
    check_loss(loss, accepted=accepted, key=AnalysisKey("y"), diagnostics=diagnostics)
    return diagnostics.format_summary()


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"is_lost": INDICES < 600}, "60% of them"),
        ({"is_lost": INDICES < 50, "chromosomes": (INDICES // 50).astype(str)}, "all of those on chromosome '0'"),
        ({"is_lost": INDICES < 90, "is_case": INDICES < 100, "max_fraction": 1}, "90 of 100 cases but 0 of 900"),
        ({"is_lost": INDICES < 400, "is_case": INDICES >= 500}, "0 of 500 cases but 400 of 500 controls"),
    ],
)
def test_implausible_loss_refused_unless_accepted(fields, problem):
    with pytest.raises(InputError, match=f"{problem}.*A cause.*'sample_ids' to the parameter 'accept_losses'"):
        summarise_loss(accepted=["links"], **fields)
    expected = f"y: {fields['is_lost'].sum()} of 1,000 items are absent.\n"
    assert summarise_loss(accepted=["sample_ids"], **fields) == expected


def test_random_loss_accepted_silently():
    rng = np.random.default_rng(0)
    for fraction in rng.uniform(0, 0.45, 200):
        fields = {"is_case": rng.random(1000) < 0.05, "chromosomes": rng.integers(22, size=1000)}
        assert summarise_loss(is_lost=rng.random(1000) < fraction, **fields) == ""


def test_deliberate_subset_noted():
    assert "900 of 1,000" in summarise_loss(is_lost=INDICES < 900, max_fraction=1, is_always_noted=True)
