"""The speed of a simulator behind MAVLink, in simulated seconds per wall-clock second."""

DEFAULT_REAL_TIME_FACTOR = 5.0


def resolve_real_time_factor(requested: float | None, gui: bool) -> float:
    """Return `requested` if given; otherwise real time with a GUI, and the default without."""
    return requested or (1.0 if gui else DEFAULT_REAL_TIME_FACTOR)
