"""Windows by name, against SciPy's."""

import ferrax as fx
import numpy as np
import pytest
import scipy.signal
from ferrax.scipy import signal
from oracle import assert_same, uniform

PLAIN = """barthann bartlett blackman blackmanharris bohman boxcar cosine exponential flattop
    hamming hann lanczos nuttall parzen taylor triang tukey rect"""
WINDOWS = [
    *((name,) for name in PLAIN.split()),
    ("chebwin", 80),
    ("dpss", 0.9),
    ("exponential", None, 3.0),
    ("gaussian", 2.5),
    ("general_cosine", [0.5, 0.3, 0.1]),
    ("general gaussian", 1.5, 4),
    ("general_hamming", 0.7),
    ("kaiser", 8.6),
    ("taylor", 6, 45, False),
    *(("tukey", alpha) for alpha in (0, 0.3, 2)),
]


def assert_weighs_as_scipy(window, size):
    """The spectrum of one segment of ones is that of the window. Its inverse has the scale too."""
    options = {"window": window, "nperseg": size, "noverlap": 0}
    with fx.enable_x64(True):
        spectrum = signal.stft(np.ones(size), boundary=None, **options)[2]
        restored = signal.istft(spectrum, boundary=False, **options)[1]
    weights = scipy.signal.get_window(window, size)
    assert_same(spectrum, np.fft.rfft(weights)[:, None] / weights.sum(), 1e-9)
    np.testing.assert_allclose(np.asarray(restored)[weights > 1e-3], 1, rtol=1e-9)


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_windows(window):
    name, *parameters = window
    for suffix in ("", "_symmetric"):
        for size in (8, 21):
            assert_weighs_as_scipy((name + suffix, *parameters), size)


@pytest.mark.parametrize(
    ("window", "size"), [(("kbd_symmetric", 4), 8), (("dpss", 40), 2000), (("dpss", 2.5), 2001)]
)
def test_windows_of_particular_sizes(window, size):
    assert_weighs_as_scipy(window, size)


@pytest.mark.parametrize("window", ["hann_periodic", ("kaiser", 5.0), np.hanning(16) * (1 + 1j)])
@pytest.mark.parametrize("size", [1, 16])
def test_spectral_densities_under_jit(window, size):
    x = uniform(2, 70, dtype="complex128")
    window = window[1 : 1 + size] if size == 1 and isinstance(window, np.ndarray) else window
    options = {"window": window, "nperseg": size, "return_onesided": False, "detrend": False}
    with fx.enable_x64(True):
        found = fx.jit(lambda x: signal.welch(x, **options))(x)
    assert_same(found, scipy.signal.welch(x, **options))


@pytest.mark.parametrize(
    ("window", "words"),
    [
        ("hamster", "no window called 'hamster'"),
        ((), "no window called"),
        ("kaiser", r"\('kaiser', beta\)"),
        (("hann", 1), r"given as \('hann'\)"),
        (("kbd", 4), "kbd_symmetric"),
        (("dpss", 9), "half bandwidth"),
    ],
)
def test_a_bad_window_is_explained(window, words):
    with pytest.raises(ValueError, match=words):
        signal.stft(np.ones(20), window=window, nperseg=8)
