"""Formatting of the values that messages contain."""

from typing import Any


def format_shape(shape: tuple[Any, ...]) -> str:
    """Format a shape as "3 × 256 × 256"."""
    return " × ".join(map(str, shape))


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, as "1 iteration" or "1,200 iterations"."""
    if count != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}"


def format_truncated_list(items: Any, max_count: int = 5) -> str:
    """Join the first ``max_count`` items, followed by an ellipsis if there are more."""
    text = ", ".join(map(str, items[:max_count]))
    return text if len(items) <= max_count else f"{text}, …"
