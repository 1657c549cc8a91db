"""Progress reporting for long loops, with no callback passed down to them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

ItemT = TypeVar("ItemT")

POSITION_SEPARATOR = ": "  # between an activity and the position in its loops

# The callback of `listen_to_progress`, and the position of each loop that is running, outermost first.
LISTENER: ContextVar[tuple[Callable[[str], None], dict[object, str]] | None] = ContextVar("listener", default=None)


@contextmanager
def listen_to_progress(callback: Callable[[str], None]) -> Iterator[None]:
    """Call `callback` with the positions of running `track_progress` loops, such as "candidate 2 of 4, fit 1 of 5".

    It is called at each iteration and when a loop completes. The position is empty if no loop is running.
    """
    token = LISTENER.set((callback, {}))
    try:
        yield
    finally:
        LISTENER.reset(token)


def track_progress(items: Sequence[ItemT], unit: str) -> Iterator[ItemT]:
    """Yield `items`, reporting "`unit` i of n" before each if there are several and `listen_to_progress` is active."""
    listener = LISTENER.get()
    if listener is None or len(items) < 2:
        yield from items
        return
    (callback, positions), loop_key = listener, object()
    try:
        for number, item in enumerate(items, start=1):
            positions[loop_key] = f"{unit} {number} of {len(items)}"
            callback(", ".join(positions.values()))
            yield item
    finally:
        positions.pop(loop_key, None)
    callback(", ".join(positions.values()))
