import gc
import os
import signal

import jax
import pytest

# Compiling takes most of the suite's time, and this halves it.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

# A test run in the background would be deaf to Ctrl-C, and pass that on to its children.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Tracing makes many small objects, and little garbage.
gc.set_threshold(100_000)
# Users may run with this switch on, and a silent broadcast is usually a bug.
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture
def compilations():
    """The names of the functions that JAX traces or compiles while the test runs."""
    events = []

    def listener(event, duration, **details):
        if event.endswith(("jaxpr_trace_duration", "backend_compile_duration")):
            events.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield events
    jax.monitoring.unregister_event_duration_listener(listener)
