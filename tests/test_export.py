"""Exported systems, used in the libraries that they are for."""

import pickle

import control
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import xmsejax as xj
from xmsejax.identification import export

FREQUENCIES = np.linspace(0.01, 3.1, 40)


def resonant(order, delays=(0,), outputs=1, gain=1.0):
    rng = np.random.default_rng(order)
    lags = np.arange(order)
    u = rng.normal(size=(6 * order * len(delays), len(delays)))
    y = 0.01 * rng.normal(size=(len(u), outputs))
    for output, input in np.ndindex(outputs, len(delays)):
        y[:, output] += signal.lfilter(0.98**lags * np.sin(rng.uniform(0.2, 1) * lags), 1, u[:, input])
    options = {"noise_order": 0, "at_rest": True, "offset": False, "sample_time": 0.5}
    return xj.fit(u, gain * y, order, list(delays), xj.ML(), **options), u


def assert_bode_is_that_of_the_taps(system, taps, delay):
    expected = signal.freqz(np.r_[np.zeros(delay), taps], worN=FREQUENCIES)[1]
    _, decibels, degrees = signal.dbode(system, FREQUENCIES)
    assert_allclose(10 ** (decibels / 20) * np.exp(1j * np.radians(degrees)), expected, rtol=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("order", "delay", "gain"), [(100, 0, 1), (200, 3, 1), (100, 0, 1e-16), (1, 0, 1)])
def test_scipy_gives_the_frequency_response_and_the_simulation(order, delay, gain):
    model, u = resonant(order, [delay], gain=gain)
    system = model.to_scipy()
    for copy in (system, system.to_ss(), pickle.loads(pickle.dumps(system))):
        assert_bode_is_that_of_the_taps(copy, model.taps[:, 0, 0], delay)
    assert_allclose(signal.dlsim(system, u)[1], model.predict(u), atol=1e-10 * gain)
    in_series = system * signal.dlti(0, 0, 0, 2, dt=0.5)
    assert_allclose(signal.dlsim(in_series, u)[1], 2 * model.predict(u), atol=1e-10 * gain)


def test_scipy_gives_each_pair_of_several_signals():
    model, u = resonant(100, [0, 2], outputs=2)
    assert_allclose(signal.dlsim(model.to_scipy(), u)[1], model.predict(u), atol=1e-10)
    for output, input in np.ndindex(2, 2):
        system = model.to_scipy(output=output, input=input)
        assert_bode_is_that_of_the_taps(system, model.taps[:, output, input], model.delays[input])
    with pytest.raises(ValueError, match="input"):
        model.to_scipy(input=2)


@pytest.mark.parametrize(("delays", "outputs"), [([2], 1), ([0, 2], 1), ([1], 2), ([3, 0], 3)])
def test_control_simulates_without_slycot(delays, outputs):
    model, u = resonant(100, delays, outputs)
    system = model.to_control()
    response = control.forced_response(system, inputs=u.T, squeeze=False)
    assert_allclose(response.outputs.T, model.predict(u), atol=1e-10)
    bode = control.frequency_response(system, FREQUENCIES).frdata.transpose(2, 0, 1)
    assert_allclose(bode, model.frequency_response(FREQUENCIES).response, rtol=1e-9)


def test_a_system_with_poles_is_exported_too():
    numerator, denominator = signal.cheby1(4, 1, 0.3)
    system = export.StateSpace(*signal.tf2ss(numerator, denominator))
    expected = signal.freqz(numerator, denominator, FREQUENCIES[:30])[1]
    assert_allclose(signal.dfreqresp(export.to_scipy(system, 1.0), FREQUENCIES[:30])[1], expected)
    assert_allclose(export.to_control(system, 1.0, ["u"], ["y"])(np.exp(1j * FREQUENCIES[:30])), expected)


def test_a_delay_too_long_to_hold_is_refused():
    with pytest.raises(ValueError, match="1,000,002 states"):
        export.StateSpace.from_taps(np.ones((3, 1, 1)), [10**6])
