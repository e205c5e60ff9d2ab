import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.io import savemat
from typer.testing import CliRunner

import xmsejax as xj
from tests.cases import DATA, NOISE_VAR, ORDER, THETA0, U, regularized
from xmsejax.cli import app, cache, saving
from xmsejax.cli.problem import built_in_example

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the measured records are not distributed")


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def record(tmp_path):
    rng = np.random.default_rng(0)
    u = rng.normal(size=200)
    y = np.convolve(u, THETA0)[:200] + rng.normal(size=200)
    np.savetxt(tmp_path / "record.csv", np.c_[u, y], delimiter=",", header="[b]u$,y$", comments="")
    return tmp_path / "record.csv", u, y


def test_least_squares_beats_eb_in_the_built_in_example(tmp_path):
    lines = run("analyze", "--plot", tmp_path / "figure.png").splitlines()
    assert lines[-1].startswith("Least squares beats EB")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_analyze_reports_what_the_functions_give(tmp_path):
    savemat(tmp_path / "system.mat", {"g": THETA0})
    np.savetxt(tmp_path / "input.txt", U)
    files = ["--system", tmp_path / "system.mat", "--input-signal", tmp_path / "input.txt"]
    options = ["--noise-var", NOISE_VAR, "--decay", 0.7, "--criterion", "SURE", "--alpha", 0.5, "--seed", 3]
    baseline, row = json.loads(run("analyze", *files, *options, "--json"))["estimators"]
    problem = regularized("TC", "sure", 0.5, decay=0.7), THETA0, xj.Design.fir(U, ORDER, NOISE_VAR)
    sampled = xj.delta_mse(*problem, key=3)
    assert_allclose(row["xmse"], xj.xmse_finite(*problem).total)
    assert_allclose([baseline["mse"], row["mse"]], [sampled.mse_ml, sampled.mse])


def test_the_system_and_the_input_may_be_on_sheets_of_one_workbook(tmp_path):
    with pd.ExcelWriter(book := tmp_path / "book.xlsx") as writer:
        for name, values in (("input", U), ("system", THETA0)):
            pd.Series(values, name="x").to_excel(writer, sheet_name=name, index=False)
    np.savetxt(text := tmp_path / "input.txt", U)
    expected = xj.xmse_finite(regularized("TC", "sure", decay=0.7), THETA0, xj.Design.fir(U, ORDER)).total
    common = ["analyze", "--system", book, "--decay", 0.7, "--criterion", "sure", "--alpha", 1, "--json"]
    for rest in (["--input-signal", book, "--sheet", "input"], ["--input-signal", text]):
        assert_allclose(
            json.loads(run(*common, "--sheet", "system", *rest))["estimators"][1]["xmse"], expected
        )
    with pytest.raises(ValueError, match=f"has {ORDER} samples.* {len(U)} taps"):
        run(*common, "--input-signal", book, "--sheet", "input", "--sheet", "system")
    with pytest.raises(ValueError, match="once for each xlsx"):
        run("analyze", "--system", text, "--input-signal", text, "--sheet", "system")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune --scale 1", "alpha has no effect"),
        ("analyze --criterion eb,aic", "unknown criterion 'aic'"),
        ("analyze --sheet one", "give both"),
    ],
)
def test_meaningless_requests_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        run(*arguments.split())


def test_the_version():
    assert xj.__version__ in run("--version")


def test_a_comparison_notes_a_missed_precision_and_an_xmse_of_the_wrong_sign():
    estimators = {"<EB>": regularized("SS", decay=0.95)}
    theta0, u = built_in_example()
    assert xj.compare(estimators, theta0, xj.Design.fir(u, 20)).notes == []
    design = xj.Design.fir(np.random.default_rng(0).normal(size=50), 20)
    result = xj.compare(estimators, theta0, design, precision=1e-9, max_draws=20_000)
    assert result.rows[1]["xmse"] < 0 < result.rows[1]["delta_mse"]
    for shown in (repr(result), result._repr_html_()):
        assert "the simulation: IMPRECISE" in shown
        assert "wrong sign" in shown
    assert "<EB>" not in result._repr_html_()
    with pytest.raises(ValueError, match="weight is zero"):
        xj.compare(estimators, theta0, design, weight=np.zeros((20, 20)))


def test_plots_take_plain_tables_and_name_a_wrong_argument():
    axes = Figure().subplots()
    assert xj.plots.plot_boxes({"a": [1, 2, 3], "b": [2, 4, 9]}, axes) is axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["a", "b"]
    with pytest.raises(ValueError, match="one matplotlib Axes, got Figure"):
        xj.plots.plot_boxes(np.eye(2), Figure())
    with pytest.raises(ValueError, match="table of numbers"):
        xj.plots.plot_boxes({"a": ["x"]})
    for plot in (xj.plots.plot_comparison, xj.plots.plot_tuning, xj.plots.plot_model):
        with pytest.raises(ValueError, match=r"must be the result of \w+, got ndarray"):
            plot(THETA0)


def test_fit_reports_what_the_function_gives(record, tmp_path):
    path, u, y = record
    arguments = ["fit", path, "--input", 1, "--output", "Y$", "--order", ORDER, "--decay", 0.7]
    report = json.loads(run(*arguments, "--json", "--plot", tmp_path / "figure.svg"))
    model = xj.fit(u, y, ORDER, estimator=regularized("TC", decay=0.7))
    assert_allclose(report["taps"], model.taps)
    assert report["lags"] == list(range(ORDER))
    assert "[b]u$ to y$" in (tmp_path / "figure.svg").read_text()
    text = run(*arguments)
    assert text.startswith("[b]u$ to y$")
    assert f"{model.taps[0]:.4g}" in text
    assert model.verdict in text.splitlines()[-1]


def test_fit_takes_several_files_with_gaps_and_saves_the_taps(record, tmp_path):
    _, u, y = record
    rows = np.c_[0.5 * np.arange(200), u, y]
    np.savetxt(tmp_path / "a.txt", np.delete(rows[:120], [50, 51], axis=0), header="time =u y", comments="")
    savemat(tmp_path / "b.mat", {"data": rows[120:]})
    arguments = ["fit", tmp_path / "a.txt", tmp_path / "b.mat", "--input", 2, "--output", 3, "--order", ORDER]
    arguments += ["--decay", 0.7, "--delay", 1, "--taps", tmp_path / "taps.csv"]
    report = json.loads(run(*arguments, "--json"))
    rows[50:52] = np.nan
    model = xj.fit(*(np.split(x, [120]) for x in rows.T[1:]), ORDER, 1, regularized("TC", decay=0.7))
    assert_allclose(report["taps"], model.taps)
    assert report["sample_time"] == 0.5
    assert "1 gap(s), the first after sample 50" in run(*arguments)
    assert json.loads(run(*arguments, "--json", "--sample-time", 30))["sample_time"] == 30
    saved = pd.read_csv(tmp_path / "taps.csv")
    assert_allclose(saved[["lag", "tap", "low", "high"]].T, [model.lags, model.taps, *model.interval()])
    assert set(saved["input"]) == {"'=u"}


@pytest.fixture
def no_work(monkeypatch):
    """Any fit or experiment fails the test."""
    monkeypatch.setattr("xmsejax.identification.fit", lambda *_, **__: pytest.fail("the work began"))
    monkeypatch.setattr("xmsejax.experiments.ExcessMSEPaper.__init__", lambda *_: pytest.fail("it began"))


@pytest.mark.parametrize(
    ("option", "name", "content"),
    [
        ("--taps", "mine.csv", "1,2\n"),
        ("--taps", "mine.csv", "\nyears of notes\n"),
        ("--taps", "mine.csv", "output,input,lag,tap,low,high\ny,u,0,1.0,0.5,1.5,my remark\n"),
        ("--plot", "mine.svg", "<svg>a drawing</svg>"),
    ],
)
def test_a_users_file_is_never_replaced(record, tmp_path, no_work, option, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match="holds something else"):
        run("fit", record[0], "--input", 1, "--output", 2, option, tmp_path / name)
    assert (tmp_path / name).read_text() == content


def test_a_bad_target_is_found_before_the_work(record, tmp_path, no_work):
    (link := tmp_path / "link.csv").symlink_to(record[0])
    for target, message in ((link, "an input file"), (tmp_path / ("n" * 300), "cannot be written")):
        with pytest.raises(ValueError, match=message):
            run("fit", record[0], "--input", 1, "--output", 2, "--taps", target)
    (tmp_path / "figure_6.pdf").mkdir()
    with pytest.raises(ValueError, match=r"figure_6\.pdf must name a file"):
        run("reproduce", "--out", tmp_path)


@pytest.mark.parametrize("suffix", [".png", ".PDF", ".svg", ".eps", ".jpg"])
def test_a_command_replaces_its_own_figure_and_no_other(tmp_path, suffix):
    path = tmp_path / f"figure{suffix}"
    versions = set()
    for values in ([1, 2], [2, 1, 5]):
        saving.save_figure(path, lambda values, axes: axes.plot(values), values, "title")
        versions.add(path.read_bytes())
    assert len(versions) == 2
    Figure().savefig(path)
    with pytest.raises(ValueError, match="holds something else"):
        saving.check_figure_path(path)


def test_reproduce_replaces_its_own_table_until_someone_edits_it(tmp_path):
    table = tmp_path / "example_1.csv"
    for _ in range(2):
        run("reproduce", "example1", "--out", tmp_path)
    table.write_text(edited := table.read_text() + "my own row\n")
    with pytest.raises(ValueError, match="holds something else"):
        run("reproduce", "example1", "--out", tmp_path)
    assert table.read_text() == edited


def test_a_failed_write_keeps_the_earlier_table_and_a_good_one_keeps_links_and_modes(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    path = tmp_path / "taps.csv"
    (link := tmp_path / "link.csv").symlink_to(path)
    saving.write_csv("--taps", path, "ab", [(1, 2)])
    path.chmod(0o600)
    saving.write_csv("--taps", link, "ab", [(3, 4e-9)])
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        saving.write_csv("--taps", path, "ab", [(5, 6)])
    assert path.read_text() == "a,b\n3,4e-09\n"
    assert path.stat().st_mode & 0o777 == 0o600
    assert sorted(tmp_path.iterdir()) == [link, path]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output", "level"], "no column 'level'"),
        (["--output", 1], "the same column"),
        (["--output", 2, "--criterion", "aic"], "unknown criterion"),
        (["--output", 2, "--kernel", "ridge", "--decay", 0.5], "Ridge kernel has no decay"),
        (["--output", 2, "--alpha", 0], "alpha must be positive"),
        (["--output", 2, "--plot", "figure.csv"], "must end in"),
    ],
)
def test_bad_options_name_the_cause(record, arguments, message):
    with pytest.raises(ValueError, match=message):
        run("fit", record[0], "--input", 1, *arguments)


def test_a_figure_never_overwrites_the_record(record):
    path = record[0].rename(record[0].with_suffix(".svg"))
    with pytest.raises(ValueError, match="overwrite an input"):
        run("fit", path, "--input", 1, "--output", 2, "--plot", path)


@pytest.mark.parametrize("arguments", ["analyze --noise-var -1", "fit absent.csv --input 1 --output 2"])
def test_an_error_is_one_line(arguments, tmp_path):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "xmsejax", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 1
    assert result.stderr.splitlines()[-1].startswith("error: ")
    assert "Traceback" not in result.stderr


@needs_data
def test_the_hair_dryer():
    taps = json.loads(run("fit", DATA / "dryer.dat", "--input", 1, "--output", 2, "--json"))["taps"]
    assert_allclose(taps[:2] + taps[3:7], [0, 0, 0.069, 0.128, 0.142, 0.131], atol=0.01)


@needs_data
def test_the_gas_furnace():
    columns = ["--input", "InputGasRate", "--output", "CO2"]
    taps = np.array(json.loads(run("fit", DATA / "gas-furnace.csv", *columns, "--json"))["taps"])
    assert np.flatnonzero(abs(taps) > 0.25 * abs(taps).max())[0] == 3
    assert taps.sum() < -2


def test_tune_turns_the_built_in_loss_into_a_gain(tmp_path):
    report = json.loads(run("tune", "--draws", 1024, "--json", "--plot", tmp_path / "alpha.svg"))
    assert report["mse"] < report["mse_ml"] < report["mse_at_alpha_1"]
    assert f"best: alpha = {report['alpha']:.3g}" in (tmp_path / "alpha.svg").read_text()
    assert run("tune", "--draws", 1024).endswith(report["verdict"] + "\n")


def test_the_cache_heals_and_a_run_from_it_prints_the_same(record, tmp_path):
    command = [sys.executable, "-m", "xmsejax", "fit", record[0], "--input=1", "--output=2", "--kernel=none"]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    program = [sys.executable, "-c", _COMPILE_ONE_PROGRAM]
    subprocess.run(program, env=environment, check=True)
    entries = list(tmp_path.glob("xmsejax/*-cache"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    assert subprocess.run(program, env=environment, check=True, capture_output=True).stderr == b""
    assert min(entry.stat().st_size for entry in entries) > 100
    first, second = (subprocess.run(command, capture_output=True, env=environment, check=True) for _ in "12")
    assert (second.stdout, second.stderr) == (first.stdout, b"")


_COMPILE_ONE_PROGRAM = """
import sys, jax
from xmsejax.cli import app, main
app.command("sine")(lambda: print(jax.jit(jax.numpy.sin)(1.0)))
sys.argv[1:] = ["sine"]
main()
"""


def test_the_cache_drops_its_least_recently_used_entries(tmp_path):
    for name, last_use in (("a", 300), ("b", 100), ("c", 200)):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (last_use, 0))
    cache.trim(tmp_path, 25)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "c"]


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
@pytest.mark.parametrize("moment", ["jax._src", "Compiling"])
def test_ctrl_c_ends_a_command_while_it_imports_or_compiles(tmp_path, moment):
    command = [sys.executable, "-X", "importtime", "-m", "xmsejax", "analyze", "--draws", "10000000"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        next(line for line in process.stderr if moment in line)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    # The system ended it, so it waited for no computation.
    assert process.returncode == -signal.SIGINT


def test_a_command_imports_no_heavy_library_that_it_does_not_need(record):
    program = (
        "import sys, pathlib, xmsejax.cli, xmsejax.readers as readers;"
        "readers.open_table(pathlib.Path(sys.argv[1])).read(0, 1);"
        "print(*{'pandas', 'matplotlib', 'openpyxl', 'scipy.io', 'scipy.signal'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program, record[0]], text=True).split() == []
