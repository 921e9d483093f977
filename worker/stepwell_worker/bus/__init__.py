"""The two buses, and the senders that make requests over them."""
