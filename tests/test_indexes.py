"""Pandas rows are matched by their index. The reference is the same record as arrays that hold NaN."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import xmsejax as xj
from xmsejax.identification.timeline import find_timeline

SAMPLES = 600
TAPS = 0.6 ** np.arange(8)
MINUTES = pd.date_range("2024-03-01", periods=SAMPLES, freq="min")
HOURLY_GAPS = np.arange(SAMPLES) % 60 < 45


def signals(index=None):
    rng = np.random.default_rng(0)
    u = rng.normal(size=SAMPLES)
    y = 3 + np.convolve(u, TAPS)[:SAMPLES] + 0.02 * rng.normal(size=SAMPLES)
    return pd.Series(u, index), pd.Series(y, index)


def fit(u, y, **options):
    return xj.fit(u, y, len(TAPS), estimator=xj.ML(), noise_order=0, **options)


def test_rows_dropped_from_each_signal_apart_are_missing_samples():
    u, y = signals()
    u[[50, 300, 301]] = np.nan
    y[[120, 121, 500]] = np.nan
    model = fit(u.dropna(), y.dropna())
    assert_allclose(model.taps, fit(u.to_numpy(), y.to_numpy()).taps)
    assert_allclose(model.taps, TAPS, atol=0.005)


def test_slices_of_equal_length_invent_no_dead_time():
    u, y = signals()
    for model in (fit(u[5:], y[:-5]), fit(u[:-5], y[5:])):
        assert model.dead_time == 0
        assert_allclose(model.taps, TAPS, atol=0.005)


@pytest.mark.parametrize(
    ("index", "sample_time"),
    [
        (MINUTES, 60),
        (MINUTES.as_unit("s").to_period(), 60),
        (pd.Index(pd.date_range("2001-01-01", periods=SAMPLES).date), 86400),
        (pd.date_range("2001-01-01", periods=SAMPLES, tz="Europe/Oslo"), 86400),
        (pd.date_range("1950-01-01", periods=SAMPLES, freq="ME"), 86400 * 365.25 / 12),
        (pd.timedelta_range(0, periods=SAMPLES, freq="250ns"), 2.5e-7),
        (pd.Index(0.1 * np.arange(SAMPLES)), 0.1),
        (pd.Index(2 * np.arange(SAMPLES) + np.random.default_rng(1).uniform(-0.2, 0.2, SAMPLES)), 2),
        (pd.RangeIndex(7, 7 + 3 * SAMPLES, 3), 1),
    ],
)
def test_absent_times_are_missing_samples(index, sample_time):
    u, y = signals(index)
    expected = fit(u.where(HOURLY_GAPS).to_numpy(), y.where(HOURLY_GAPS).to_numpy())
    u, y = u[HOURLY_GAPS], y[HOURLY_GAPS]
    for model in (fit(u, y), fit(u, y.to_numpy()), fit(u.to_numpy(), y)):
        assert_allclose(model.taps, expected.taps)
        assert model.sample_time == pytest.approx(sample_time, rel=2e-3)
    assert fit(u, y, sample_time=0.5).sample_time == 0.5


def test_an_output_on_a_few_irregular_dates_in_any_order_and_zone():
    u, y = signals(MINUTES.tz_localize("UTC"))
    read = y[100:400].sample(60, random_state=0)
    model = fit(u[::-1], read.tz_convert("Asia/Tokyo"))
    assert (model.rows, model.sample_time) == (60, 60)
    assert_allclose(model.taps, fit(u.to_numpy(), read.reindex(u.index).to_numpy()).taps)
    # The input goes on long after the last reading, and that stretch is no holdout.
    assert fit(u, read, holdout=0.25).validation.fit > 95


def test_validation_and_the_residual_check_match_rows_too():
    u, y = signals(MINUTES)
    model = fit(u, y)
    holed = u.where(HOURLY_GAPS).to_numpy(), y.where(HOURLY_GAPS).to_numpy()
    u, y = u[HOURLY_GAPS], y[HOURLY_GAPS][3:]
    assert model.validate(u, y) == model.validate(*holed)
    assert model.validate(u, y, start=87) == model.validate(*holed, start=120)
    assert_allclose(
        model.check_residuals(u, y).autocorrelation, model.check_residuals(*holed).autocorrelation
    )


def test_predictions_have_the_callers_index_and_do_not_reach_across_gaps():
    u, y = signals(MINUTES)
    model = fit(u, y)
    given = u[HOURLY_GAPS].sample(frac=1, random_state=0)
    expected = pd.Series(model.predict(u.where(HOURLY_GAPS).to_numpy()), MINUTES)
    predicted = model.predict(given)
    assert predicted.index.equals(given.index)
    assert_allclose(predicted, expected[given.index])
    assert_allclose(model.predict(u[:1]), expected[:1])


def test_each_record_is_matched_and_all_share_one_sample_time():
    u, y = signals(MINUTES)
    model = fit([u[:300], u[305:]], [y[5:300], y[300:-5]])
    assert_allclose(model.taps, TAPS, atol=0.005)
    for call in (
        lambda: fit([u, u[::2]], [y, y[::2]]),
        lambda: model.predict(u[::2]),
        lambda: model.validate(u[::2], y[::2]),
    ):
        with pytest.raises(ValueError, match="sample time of 120 s, where 60 s"):
            call()


@pytest.mark.parametrize(
    ("u_index", "y_index", "cause"),
    [
        (np.arange(SAMPLES) % 300, None, "index of u repeats 0"),
        (MINUTES, MINUTES.floor("2min"), "index of y repeats 2024-03-01"),
        (np.arange(SAMPLES)[::-1], None, "out of order"),
        (MINUTES.astype(str), MINUTES.astype(str), "holds labels"),
        (pd.MultiIndex.from_product([range(2), range(300)]), None, "holds labels"),
        (MINUTES, None, "holds dates with no time zone, but .* numbers"),
        (MINUTES, MINUTES.tz_localize("UTC"), "dates with a time zone"),
        (MINUTES.where(np.arange(SAMPLES) != 9), MINUTES, "no time for sample 10"),
        (MINUTES, MINUTES + pd.Timedelta("30s"), "between two of the input's"),
        (MINUTES, MINUTES + pd.Timedelta("1D"), "no time in common"),
        (np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, SAMPLES)), None, "unevenly spaced"),
        (np.cumsum(np.repeat([1.0, 1.15], SAMPLES // 2)), None, "unevenly spaced"),
        (np.r_[np.arange(SAMPLES - 1), 1e15], None, "longest gap after 598"),
    ],
)
def test_an_ambiguous_index_is_an_error_that_says_why(u_index, y_index, cause):
    with pytest.raises(ValueError, match=f"{cause}.*to_numpy"):
        fit(signals(u_index)[0], signals(y_index)[1])


@pytest.mark.parametrize("seed", range(10))
def test_jittered_times_with_gaps_find_their_rows(seed):
    rng = np.random.default_rng(seed)
    step = 10 ** rng.uniform(-4, 4)
    rows = rng.permutation(np.r_[0, 1 + np.flatnonzero(rng.random(3000) < 0.8)])
    timeline = find_timeline("t", step * (1e6 + rows + rng.uniform(-0.1, 0.1, len(rows))))
    assert_array_equal(timeline.rows, rows)
    assert timeline.step == pytest.approx(step, rel=5e-3)
