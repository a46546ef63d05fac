"""Percentages that rounding never turns into "all" or "none"."""


def percent(share: float | None, digits: int = 1) -> str:
    """With more digits if fewer would read as 0% or 100%, as in 99.96%. A share that is undefined is a dash."""
    if share is None:
        return "–"
    while 0 < share < 1 and round(100 * share, digits) in (0, 100):
        digits += 1
    return f"{100 * share:.{digits}f}%"


def probability(value: float) -> str:
    """A model is never certain, even where float32 rounds its probability to 0 or 1."""
    return ">99.9%" if value > 0.999 else "<0.1%" if value < 0.001 else f"{value:.1%}"
