"""Exceptions that a user can correct, and the formatting helpers that their messages share."""

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from enum import IntEnum

MAX_LISTED_ITEMS = 12


class ExitStatus(IntEnum):
    """Exit status of the command line, and of each run in a batch."""

    SUCCESS = 0
    INTERNAL_ERROR = 1
    BAD_INPUT = 2
    MISSED_EXPECTATION = 3


class MatdesignError(Exception):
    """Base class of every error that the user can correct. The message gives the cause and its location."""


class SpecError(MatdesignError):
    """The spec, or an option that overrides it, is invalid."""


class DataError(MatdesignError):
    """A table cannot be read as the spec describes it, or has too little data."""


class TooFewResultsError(DataError):
    """An output is measured on too few mixes to fit a model to the table."""


class RunDirectoryError(MatdesignError):
    """A run directory is missing, damaged, or holds files that matdesign must not overwrite."""


class InstallationError(MatdesignError):
    """A library that the spec needs cannot be loaded on this computer."""


class OutdatedModelWarning(UserWarning):
    """The table has changed since a stored model was trained."""


@contextmanager
def suppress_library_warnings() -> Iterator[None]:
    """Hide warnings and logged warnings, unless PYTHONWARNINGS is set. An "error" filter still raises."""
    if sys.warnoptions:
        with warnings.catch_warnings():
            yield
    else:
        with warnings.catch_warnings(record=True), _suppress_logged_warnings():
            yield


@contextmanager
def _suppress_logged_warnings() -> Iterator[None]:
    """Disable logging up to WARNING. Only the caller that disabled it restores it, so that threads can overlap."""
    previous_level = logging.root.manager.disable
    if previous_level >= logging.WARNING:
        yield
        return
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous_level)


def format_list(items: Iterable[object], max_count: int = MAX_LISTED_ITEMS) -> str:
    """Join `items` with commas, and summarize those beyond `max_count`: "a, b and 3 more"."""
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_line_numbers(lines: Iterable[int], max_count: int = MAX_LISTED_ITEMS) -> str:
    """Return the distinct `lines` in ascending order, as in "line 3" or "lines 3, 7"."""
    unique_lines = sorted(set(lines))
    return f"{'line' if len(unique_lines) == 1 else 'lines'} {format_list(unique_lines, max_count)}"


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`, as in "1 mix" or "1,200 mixes"."""
    plural = "es" if noun.endswith("x") else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def find_closest_name(name: str, valid_names: Iterable[str]) -> str | None:
    """Return the entry of `valid_names` most similar to `name`, ignoring case, or None if none is close."""
    by_casefold = {choice.casefold(): choice for choice in valid_names}
    matches = get_close_matches(name.casefold(), by_casefold, n=1)
    return by_casefold[matches[0]] if matches else None


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the entry of `valid_names` closest to `name`, or else lists them."""
    choices = list(valid_names)
    if closest := find_closest_name(name, choices):
        return f'Did you mean "{closest}"?'
    return f"Choose from: {format_list(choices, 2 * MAX_LISTED_ITEMS)}." if choices else "There is none to choose from."


def join_messages(messages: Sequence[str], max_count: int = 20) -> str:
    """Join `messages` with newlines, and replace those beyond `max_count` with their count."""
    suffix = [f"... and {len(messages) - max_count:,} more."] if len(messages) > max_count else []
    return "\n".join([*messages[:max_count], *suffix])
