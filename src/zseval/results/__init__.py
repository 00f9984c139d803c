"""What Python users get back: a `Run`, and the `Differences` between two."""
