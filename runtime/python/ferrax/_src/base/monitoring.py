"""Events and measurements that libraries report to whoever listens. ferrax reports none itself."""

from collections.abc import Callable

Listener = Callable[..., object]


class _Channel:
    def __init__(self) -> None:
        self.listeners: list[Listener] = []

    def record(self, event: str, /, *values: float, **kwargs: str | int) -> None:
        # A listener may leave, or another thread join, meanwhile.
        for listener in [*self.listeners]:
            listener(event, *values, **kwargs)

    def remove(self, callback: Listener) -> None:
        if callback not in self.listeners:
            raise ValueError(f"{callback!r} is not registered as a listener of this kind.")
        self.listeners.remove(callback)


_EVENTS, _DURATIONS, _SPANS, _SCALARS = _CHANNELS = [_Channel() for _ in range(4)]


def record_event(event: str, **kwargs: str | int) -> None:
    """Tell the listeners that `event` happened."""
    _EVENTS.record(event, **kwargs)


def record_event_duration_secs(event: str, duration: float, **kwargs: str | int) -> None:
    """Tell the listeners how many seconds `event` took."""
    _DURATIONS.record(event, duration, **kwargs)


def record_event_time_span(
    event: str, start_time: float, end_time: float, **kwargs: str | int
) -> None:
    """Tell the listeners when `event` began and ended."""
    _SPANS.record(event, start_time, end_time, **kwargs)


def record_scalar(event: str, value: float, **kwargs: str | int) -> None:
    """Tell the listeners a number."""
    _SCALARS.record(event, value, **kwargs)


def register_event_listener(callback: Listener) -> None:
    """Call `callback(event, **kwargs)` for each `record_event`."""
    _EVENTS.listeners.append(callback)


def register_event_duration_secs_listener(callback: Listener) -> None:
    """Call `callback(event, duration, **kwargs)` for each `record_event_duration_secs`."""
    _DURATIONS.listeners.append(callback)


def register_event_time_span_listener(callback: Listener) -> None:
    """Call `callback(event, start_time, end_time, **kwargs)` for each `record_event_time_span`."""
    _SPANS.listeners.append(callback)


def register_scalar_listener(callback: Listener) -> None:
    """Call `callback(event, value, **kwargs)` for each `record_scalar`."""
    _SCALARS.listeners.append(callback)


def unregister_event_listener(callback: Listener) -> None:
    """Undo `register_event_listener`."""
    _EVENTS.remove(callback)


def unregister_event_duration_listener(callback: Listener) -> None:
    """Undo `register_event_duration_secs_listener`."""
    _DURATIONS.remove(callback)


def unregister_event_time_span_listener(callback: Listener) -> None:
    """Undo `register_event_time_span_listener`."""
    _SPANS.remove(callback)


def unregister_scalar_listener(callback: Listener) -> None:
    """Undo `register_scalar_listener`."""
    _SCALARS.remove(callback)


def clear_event_listeners() -> None:
    """Remove the listeners of every kind."""
    for channel in _CHANNELS:
        channel.listeners.clear()
