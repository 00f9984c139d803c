"""From a request's text to its tokens."""
