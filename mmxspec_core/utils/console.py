"""Terminal output and progress bars."""

import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import IO

from rich.console import Console, ConsoleOptions, RenderableType
from rich.progress import MofNCompleteColumn, Progress
from rich.segment import Segment

from mmxspec_core.utils.escaping import EscapingStream, escape_control_characters


class _EscapingConsole(Console):
    """Escapes the control characters in the text, and writes its own styles and cursor movements unescaped."""

    @property  # type: ignore[misc]
    def file(self) -> IO[str]:
        file = super().file
        return file.stream if isinstance(file, EscapingStream) else file

    def render(self, renderable: RenderableType, options: ConsoleOptions | None = None) -> Iterable[Segment]:
        for segment in super().render(renderable, options):
            yield segment if segment.control else Segment(escape_control_characters(segment.text), segment.style)


# Class names and paths come from the user and must not be parsed as markup.
console = _EscapingConsole(markup=False, highlight=False, emoji=False, soft_wrap=True)


def track_progress[Item](items: Iterable[Item], title: str, total: int | None) -> Iterator[Item]:
    """Yield `items` with a progress bar. If the output is not a terminal, print a line every 30 seconds instead."""
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    bar = Progress(*columns, console=console, transient=True)
    task, last_print_time = bar.add_task(title, total=total), time.monotonic()
    with bar if console.is_terminal else nullcontext():
        for count, item in enumerate(items, start=1):
            yield item
            bar.advance(task)
            if not console.is_terminal and time.monotonic() - last_print_time > 30:
                console.print(f"{title}: {count:,} of {total or '?'}")
                last_print_time = time.monotonic()
