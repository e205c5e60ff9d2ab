"""What a release stored still opens. ``checkpoint_v1`` was written by commit 261157d."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import xmsejax as xj
from xmsejax.studies import checkpoint

LAGS = np.arange(4)
DESIGN = xj.Design.fir(np.cos(np.arange(15.0) ** 2), 4)


def halving(k, l):
    return (k == l) * 0.5**k


def run(folder):
    estimators = [
        xj.Regularized(xj.kernels.TC(decay=0.7)),
        xj.Regularized(xj.kernels.Custom(halving, scale=1.0)),
    ]
    return xj.study(estimators, 0.7**LAGS, DESIGN, 200, key=3, checkpoint=folder)


def test_a_version_1_checkpoint_is_read_and_not_recomputed(tmp_path):
    folder = Path(shutil.copytree(Path(__file__).with_name("checkpoint_v1"), tmp_path / "copy"))
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    stored = [json.loads(path.read_text())["totals"][0][1] / 200 for path in sorted(folder.glob("*-*.json"))]
    assert run(folder).delta_mse.tolist() == pytest.approx(stored, rel=1e-14)
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before


@pytest.mark.parametrize(("row", "change", "opens"), [(0, 1.001, True), (0, 1.1, False), (1, 1.001, False)])
def test_the_probes_of_a_users_code_are_watched_more_closely(tmp_path, row, change, opens):
    table, path = run(tmp_path), tmp_path / "study.json"
    manifest = json.loads(path.read_text())
    del manifest["checksum"]
    manifest["probes"][row][1] *= change
    path.write_text(json.dumps(manifest | {"checksum": checkpoint._digest(manifest)}))
    if opens:
        assert run(tmp_path).equals(table)
    else:
        with pytest.raises(ValueError, match="different study"):
            run(tmp_path)


class OwnKernel(xj.kernels.TC):
    pass


class OwnPrior(xj.priors.Gaussian):
    pass


def test_a_users_code_is_found_wherever_it_sits():
    TC, student = xj.kernels.TC, xj.priors.StudentT()
    built_in = [xj.ML(), xj.Bayes(student), xj.Regularized(TC() + xj.kernels.Fixed(np.eye(4)), "gcv", "auto")]
    own = [
        xj.Regularized(TC() + OwnKernel()),
        xj.Regularized(TC(), lambda terms, alpha: terms.quadratic),
        xj.Regularized(TC(), functools.wraps(xj.criteria.eb)(lambda terms, alpha: terms.quadratic)),
        xj.Bayes(OwnPrior()),
        xj.Explicit(np.negative),
        xj.EmpiricalBayes(student, xj.Minimize(lambda theta, eta: eta, xj.Free(1, 2))),
    ]
    assert not any(map(checkpoint._has_user_code, built_in))
    assert all(map(checkpoint._has_user_code, own))
