import jax
import numpy as np
import pytest

import xmsejax as xj

RIDGE, DESIGN = xj.Regularized(xj.kernels.Ridge()), xj.Design.from_regressors(np.eye(5))


def test_a_result_shows_its_numbers_and_its_status_by_name():
    # With one sample y = 2 and unit noise, the best scale is y² − 1.
    result = xj.estimate(RIDGE, [[1.0]], [2.0], noise_var=1.0)
    expected = {"theta[0]": 1.5, "hyper['scale']": 3.0, "noise_var": 1.0}
    assert result.table["Estimate"].to_dict() == pytest.approx(expected)
    assert repr(result).splitlines()[1].split() == ["theta[0]", "1.5"]
    assert repr(result).splitlines()[-1].startswith("OK: ")
    assert "<td>1.5</td>" in result._repr_html_()


@pytest.mark.parametrize(
    ("function", "field"),
    [(xj.simulate, "mse"), (xj.delta_mse, "value"), (xj.xmse_finite, "total"), (lambda *_: DESIGN, "rank")],
)
def test_only_one_concrete_result_has_a_table(function, field):
    result = function(xj.JamesStein(), np.ones(5), DESIGN)
    assert result.table.loc[field].item() == getattr(result, field)
    batch = jax.tree.map(lambda leaf: np.stack([leaf] * 2), result)
    for other in (batch, jax.tree.map(lambda x: x.mean(0), batch), jax.eval_shape(lambda: result)):
        assert repr(other).startswith(f"{type(result).__name__}(")
        assert other._repr_html_() is None
        with pytest.raises(ValueError, match="one problem"):
            _ = other.table
