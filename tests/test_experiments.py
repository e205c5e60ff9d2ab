"""The paper's numbers, against what ``xmsejax reproduce`` writes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from xmsejax.cli import app
from xmsejax.experiments import ExcessMSEPaper


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    printed = CliRunner().invoke(app, ["reproduce", "--out", str(folder)], catch_exceptions=False).stdout
    assert "not published" in printed
    assert "signs of Table I" in " ".join(printed.split())
    return folder


def read(folder, name, index=2):
    return pd.read_csv(folder / f"{name}.csv", index_col=list(range(index)))


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.slow
def test_tables_2_and_5_agree_within_sampling_error(seed):
    paper = ExcessMSEPaper(seed)
    table = pd.concat([paper.table_2(), paper.table_5()]).dropna()
    # The paper's values have a sampling error like ours, and a count of 99 or 100 has one of about 1.
    error = table.std_error.clip(lower=(table.paper == 99) * 1.0)
    assert (abs(table.ours - table.paper) <= 3 * 2**0.5 * error).all()


@pytest.mark.slow
def test_least_squares_wins_the_motivating_example(folder):
    mse = read(folder, "motivating_example").ours["sample MSE"]
    assert (mse[["EB", "SURE", "GCV"]] > mse.ML).all()
    assert_allclose(read(folder, "figure_1", 1).mean(), mse)
    terms = read(folder, "table_4").ours.filter(like="sample").groupby("estimator", sort=False).sum()
    assert_allclose(terms, read(folder, "table_1").ours["sample ΔMSE"])


@pytest.mark.slow
def test_table_1_has_the_papers_signs(folder):
    table = read(folder, "table_1")
    assert np.sign(table.ours).equals(np.sign(table.paper))


@pytest.mark.slow
def test_the_examples(folder):
    assert_allclose(read(folder, "example_1", 1).ours, -0.0211726, rtol=1e-5)
    accuracy = read(folder, "example_2")
    assert (accuracy["acc of apx. XMSE/N²"] > accuracy["acc of XMSE/N²"]).all()


@pytest.mark.slow
def test_the_first_two_terms_match_their_counterparts(folder):
    table = pd.read_csv(folder / "table_3.csv", header=[0, 1], index_col=0).loc[["squared bias", "variance"]]
    assert_allclose(table.xs("sample", level=1, axis=1), table.xs("apx.", level=1, axis=1), rtol=0.05)


@pytest.mark.slow
def test_every_figure_is_written(folder):
    assert {path.name for path in folder.glob("*.png")} == {f"figure_{n}.png" for n in range(1, 7)}


def test_a_figure_holds_the_samples_behind_it(tmp_path):
    CliRunner().invoke(app, ["reproduce", "Figure 5", "--out", str(tmp_path)], catch_exceptions=False)
    assert_allclose(read(tmp_path, "figure_5", 1).mean()[1:], [80.48, 78.21, 77.64], atol=4)
    assert (tmp_path / "figure_5.png").read_bytes().startswith(b"\x89PNG")


def test_the_default_folder_is_always_new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        CliRunner().invoke(app, ["reproduce", "Example-1"], catch_exceptions=False)
    assert len(list(tmp_path.glob("*/example_1.csv"))) == 2
    with pytest.raises(ValueError, match="unknown experiment 'table9'"):
        CliRunner().invoke(app, ["reproduce", "table9"], catch_exceptions=False)
