import numpy as np
import pytest

from doubledescent.analysis import extremes
from doubledescent.analysis.spectra import gauss_newton_spectrum
from doubledescent.analysis.spectrum import EPSILON, Spectrum
from doubledescent.losses import named_loss
from doubledescent.models.mlp.network import Network


@pytest.mark.parametrize(
    ("name", "width", "scale"),
    [
        ("mse", 60, 1),  # full rank
        ("mse", 60, 1e-8),  # tiny eigenvalues
        ("ce", 60, 9),  # saturated, so the eigenvalues run on through the tolerance
        ("ce", 8, 1),  # singular across a wide gap
        ("mse", 8, 1),
        ("mse", 15, 1),  # more parameters than targets, but fewer directions
    ],
)
def test_extremes_equal_those_of_the_whole_spectrum(monkeypatch, name, width, scale):
    monkeypatch.setattr(extremes, "WORTHWHILE_SIZE", 20)
    network, loss = Network.initial((10, width, 4), "relu", seed=0), named_loss(name)
    X, y = np.random.default_rng(0).normal(size=(70, 10)), np.arange(70) % 4
    linearization = Network(network.sizes, "relu", max(scale, 1) * network.parameters).linearize(X)
    linearization = linearization.rescaled(min(scale, 1))
    found = extremes.gauss_newton_extremes(linearization, loss, y, project=True)
    expected = gauss_newton_spectrum(linearization, loss, y, project=True)
    assert not isinstance(found, Spectrum)
    assert extremes.gauss_newton_rank(linearization, loss, y, project=True) == expected.rank
    assert (found.rank, found.warnings) == (expected.rank, expected.warnings)
    assert found.largest == pytest.approx(expected.largest, rel=1e-11, abs=0)
    rounding = EPSILON * expected.largest
    assert found.smallest_nonzero == pytest.approx(expected.smallest_nonzero, rel=1e-6, abs=rounding)
