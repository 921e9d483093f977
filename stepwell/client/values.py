"""What the clients give back: the API's resources."""

from stepwell_store.protocol.resources import *  # noqa: F403
