"""The HTTP side: signing in, callbacks, events and downloads."""
