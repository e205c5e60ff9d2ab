import jax

from xmsejax._internal.arrays import on_cpu
from xmsejax._internal.parallel import Threads


def test_threads_stay_on_the_cpu_that_the_caller_chose_over_a_gpu(monkeypatch):
    cpu = jax.devices("cpu")[0]
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with Threads(1) as pool:
        with jax.default_device(cpu):
            assert pool.submit(on_cpu).result()
        assert not pool.submit(on_cpu).result()
