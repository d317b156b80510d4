"""Terminal output other than results."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from subjmap.progress import use_progress_listener


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that text from a file cannot inject terminal sequences."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


@contextmanager
def show_progress_bars() -> Iterator[None]:
    """Show the library's progress reports, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from tqdm import tqdm

    with tqdm(desc="starting", leave=False, bar_format="{l_bar}{bar}| {elapsed}", total=1) as bar:

        def update_bar(task: str, done: int, total: int) -> None:
            if (escape_control_characters(task), total) != (bar.desc, bar.total):
                bar.set_description_str(escape_control_characters(task), refresh=False)
                bar.reset(total)
            bar.update(done - bar.n)

        with use_progress_listener(update_bar):
            yield
