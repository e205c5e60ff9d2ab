"""The routes through NumPy give what the compiled ones give, and compile next to nothing."""

import os
import signal
import threading

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import xmsejax as xj
from tests.cases import NOISE_VAR, ORDER, PHI, REFERENCE, THETA0, U, Y, regularized, slow
from xmsejax._internal import progress
from xmsejax.risk import simulation

DESIGN = xj.Design.fir(U, ORDER, NOISE_VAR)


@pytest.mark.parametrize(
    "estimator",
    [
        regularized("TC", "gcv", decay=0.7),
        regularized("TC", alpha="auto", decay=0.7),
        *slow(regularized("TC")),
    ],
    ids=str,
)
def test_uncompiled_calls_give_the_same_numbers(estimator):
    def results():
        sampled = xj.delta_mse(estimator, THETA0, DESIGN, draws=256, estimate_noise=True)
        simulated = xj.simulate(estimator, THETA0, DESIGN, 100, decompose=True)
        why = xj.xmse_finite(estimator, THETA0, DESIGN)
        return xj.estimate(estimator, PHI, Y), sampled, simulated, why

    with xj.uncompiled():
        on_host = results()
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(on_host))
    jax.tree.map(lambda *both: assert_allclose(*both, rtol=1e-6, atol=1e-9), on_host, results())


@pytest.mark.parametrize("name", [name for name, case in REFERENCE.items() if "Sigma" not in case])
def test_uncompiled_calls_agree_with_130_digit_arithmetic(name):
    case = REFERENCE[name]
    estimator = regularized(case["kernel"], case["criterion"], case["alpha"], **case["fixed"])
    with xj.uncompiled():
        result = xj.xmse_finite(
            estimator, case["theta0"], xj.Design.fir(case["u"], len(case["theta0"]), case["noise_var"])
        )
    assert_allclose(result.total, case["expected"]["total"], rtol=1e-6)


def test_a_small_simulation_of_shapes_compiles_only_its_noise(compilations):
    u = np.random.default_rng(0).normal(size=40)
    xj.simulate(regularized("TC"), 0.8 ** np.arange(11), xj.Design.fir(u, 11), 200)
    assert "draw_noise" in compilations
    assert not {"_run_in_a_loop", "_run_chunk", "prepare", "_expand"} & set(compilations)


def test_a_new_record_length_compiles_nothing(compilations):
    for rows in (25, 19):
        compilations.clear()
        xj.estimate(regularized("TC", decay=0.7), PHI[:rows], Y[:rows])
        xj.Design.fir(U[:rows], ORDER)
    assert compilations == []


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_a_long_simulation_can_be_interrupted_between_chunks(monkeypatch):
    calls, run = [], simulation.run

    def interrupt_at_the_third(*arguments, **options):
        calls.append(1)
        if len(calls) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        return run(*arguments, **options)

    monkeypatch.setattr(simulation, "run", interrupt_at_the_third)
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            xj.simulate(regularized("TC", decay=0.7), THETA0, DESIGN, 10**11)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert len(calls) < 100


def test_a_bar_shows_only_once_work_is_long(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    with progress.progress("quick", 2) as advance:
        advance()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    xj.simulate(regularized("TC", decay=0.7), THETA0, DESIGN, 300_000)
    assert "simulate" in capsys.readouterr().err


def test_a_criterion_need_not_be_finite_without_dof():
    def cost(terms, alpha):
        return terms.quadratic + alpha * terms.logdet - jax.numpy.log(terms.dof) / 2

    design = xj.Design.fir(U, 8, NOISE_VAR)
    assert xj.simulate(regularized("TC", cost), 0.7 ** np.arange(8), design, 128).status == xj.Status.OK


@xj.uncompiled()
def test_auto_changes_nothing_where_nothing_is_tuned():
    auto, plain = (regularized("TC", alpha=alpha, decay=0.7, scale=1.0) for alpha in ("auto", 1.0))
    assert_allclose(*(xj.xmse_limit(each, THETA0, np.eye(ORDER)).total for each in (auto, plain)))


@xj.uncompiled()
def test_a_correlation_may_end_on_a_bound_at_zero():
    rough = THETA0 * (-1) ** np.arange(ORDER)
    bounded = xj.xmse_finite(regularized("DC", decay=0.6, correlation=xj.Free(0, 0.9)), rough, DESIGN)
    assert bounded.status == xj.Status.AT_BOUND
    assert_allclose(
        bounded.total, xj.xmse_finite(regularized("DI", decay=0.6), rough, DESIGN).total, rtol=1e-6
    )
