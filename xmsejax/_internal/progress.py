"""A progress bar for work that turns out to be long."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

lazy from rich.console import Console
lazy from tqdm import tqdm

# Shorter work is over before a bar could be read.
QUIET_SECONDS = 2.0
# Work inside other work leaves the screen to the outer bar.
_screen = threading.Lock()


class _Bar:
    def __init__(self, title: str, total: float | None) -> None:
        self.title = title
        self.total = total
        self.done = 0.0
        self.shown: tqdm | None = None

    def show(self, stack: ExitStack) -> None:
        console = Console(stderr=True)
        if console.is_terminal or console.is_jupyter:
            # Rich's own bar would need widgets in a notebook.
            layout = "{l_bar}{bar}| {remaining} left" if self.total else "{desc}: {elapsed}"
            bar = tqdm(desc=self.title, total=self.total, initial=self.done, leave=False, bar_format=layout)
            self.shown = stack.enter_context(bar)

    def advance(self, amount: float = 1.0) -> None:
        self.done = min(self.done + amount, self.total or math.inf)
        if self.shown is not None:
            self.shown.update(self.done - self.shown.n)


@contextmanager
def progress(title: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Yields ``advance(amount=1)``. A bar shows after ``QUIET_SECONDS``, in a terminal or a notebook."""
    bar = _Bar(title, total)
    with ExitStack() as stack:
        if _screen.acquire(blocking=False):
            stack.callback(_screen.release)
            timer = threading.Timer(QUIET_SECONDS, bar.show, [stack.enter_context(ExitStack())])
            timer.daemon = True
            timer.start()
            stack.callback(timer.join)
            stack.callback(timer.cancel)
        yield bar.advance
