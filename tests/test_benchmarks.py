import inspect

import xmsejax as xj
from benchmarks import accelerator
from benchmarks.calls import CALLS


def test_every_public_function_has_a_benchmark():
    public = set()
    for owner in (xj, xj.generators, xj.plots, xj.semiparametric, xj.Model):
        prefix = "" if owner is xj else owner.__name__.removeprefix("xmsejax.") + "."
        names = getattr(owner, "__all__", [name for name in vars(owner) if not name.startswith("_")])
        functions = [getattr(owner, name, None) for name in names]
        public |= {
            prefix + each.__name__
            for each in functions
            if inspect.isfunction(each)
            and each.__module__.startswith(getattr(owner, "__module__", owner.__name__))
        }
    assert len(public) > 30
    assert public - {name.split(",")[0] for name in CALLS} == set()


def test_the_accelerator_benchmark_runs_on_a_cpu(capsys):
    assert accelerator.small() < 1e-12
    rows = capsys.readouterr().out
    assert all(f"| `{name}` |" in rows for name in ("simulate", "delta_mse", "study", "estimate"))
    assert "| 128 |" in rows
