"""A progress bar for work that turns out to be long."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress, TaskID

# Shorter work is over before a bar could be read.
QUIET_SECONDS = 2.0
# Work inside other work leaves the screen to the outer bar.
_screen = threading.Lock()


class _Bar:
    def __init__(self, title: str, total: float | None) -> None:
        self.title = title
        self.total = total
        self.done = 0.0
        self.shown: tuple[Progress, TaskID] | None = None

    def show(self, stack: ExitStack) -> None:
        console = Console(stderr=True)
        if console.is_terminal or console.is_jupyter:
            bar = stack.enter_context(Progress(console=console, transient=True))
            # Ctrl-C ends a command on the spot, and a hidden cursor would stay hidden.
            console.show_cursor(True)
            self.shown = bar, bar.add_task(self.title, total=self.total, completed=int(self.done))

    def advance(self, amount: float = 1.0) -> None:
        self.done += amount
        if self.shown:
            bar, task = self.shown
            bar.update(task, completed=self.done)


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
