"""Imports point one way."""

import ast
import subprocess
import sys
from pathlib import Path

import xmsejax

LAYERS = [
    "_internal _interrupt _pytree _traces status",
    "criteria design kernels loss priors",
    "solver",
    "estimators",
    "agreement delta metrics sampling semiparametric simulation theorem1 trial tuning xmse",
    "comparison experiments generators identification sklearn studies",
    "plots readers",
    "__init__",
    "cli __main__",
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names.split()}
PACKAGE = Path(xmsejax.__file__).parent


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for package, part, *_ in (f"{name}.".split(".") for name in names):
            if package == "xmsejax":
                yield part if part in RANK else "__init__"


def test_no_module_imports_a_higher_layer():
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        assert [part for part in imported_parts(path) if RANK[part] > RANK[own]] == [], path


def test_importing_loads_nothing_heavy_and_leaves_the_device_count_open():
    program = (
        "import sys, jax, xmsejax; jax.config.update('jax_num_cpu_devices', 3); print(jax.device_count(), "
        "*{'pandas', 'matplotlib', 'optax', 'scipy.stats', 'sklearn', 'distributed'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["3"]
