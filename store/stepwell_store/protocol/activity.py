"""What has happened over time, as the API gives it."""

from dataclasses import dataclass

from stepwell_store.protocol.resources import Value


@dataclass(frozen=True)
class Activity(Value):
    """Backlog, throughput, failures and usage over a period."""
