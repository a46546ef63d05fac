"""Messages and progress bars on standard error. Control characters in users' text never act on a terminal."""

import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
LOG_SECONDS = 30  # Between two lines of progress, where a bar cannot be redrawn.


def escape_controls(text: Any) -> str:
    """With control characters spelled out, apart from line feeds."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(message: str) -> None:
    """Print a line to standard error, above any progress bar."""
    tqdm = sys.modules.get("tqdm")  # Without it there is no bar, and importing it would slow every command.
    # A terminal that was closed must not keep the work from being saved.
    with suppress(OSError), tqdm.tqdm.external_write_mode(sys.stderr) if tqdm else nullcontext():
        print(escape_controls(message), file=sys.stderr, flush=True)


class ProgressBar:
    """Call it with the share of the work that is done, from 0 to 1. Set `title` to name the current stage."""

    def __init__(self, title: str, force: bool) -> None:
        self.title = title
        # A notebook's stream is not a terminal, but it redraws a line as one does.
        self._redraws = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        self._force = force
        self._lock = threading.Lock()  # Runs on several threads may share a bar.
        self._bar: Any = None
        self._logged_title = ""
        self._began = self._logged_at = time.monotonic()

    def __call__(self, share: float) -> None:
        share = min(max(share, 0.0), 1.0)
        with self._lock:
            if self._redraws:
                self._draw(share)
            elif self._force:
                self._log(share)

    def _draw(self, share: float) -> None:
        from tqdm import tqdm

        title = escape_controls(self.title)
        if self._bar is None:
            layout = "{desc} {percentage:3.0f}% |{bar}| {remaining} left"
            self._bar = tqdm(
                desc=title, total=1, initial=share, bar_format=layout, leave=False, miniters=0, smoothing=0
            )
        self._bar.n = share
        self._bar.set_description_str(title, refresh=title != self._bar.desc)
        self._bar.update(0)

    def _log(self, share: float) -> None:
        from tqdm import tqdm

        now = time.monotonic()
        if self.title != self._logged_title or now - self._logged_at >= LOG_SECONDS:
            self._logged_title, self._logged_at = self.title, now
            left = f", {tqdm.format_interval(round((now - self._began) * (1 / share - 1)))} left" if share else ""
            say(f"{self.title}: {share:.0%}{left}")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


@contextmanager
def progress_bar(title: str, force: bool = False) -> Iterator[ProgressBar]:
    """Show the share done and the time left, in a terminal or a notebook, from the bar's first call to the block's end.

    Anywhere else nothing is shown, unless `force` asks for a line at each new title and every 30 seconds.
    """
    bar = ProgressBar(title, force)
    try:
        yield bar
    finally:
        bar.close()
