"""The server of `kdrift up` and `kdrift demo`, which runs on one machine with no other services."""
