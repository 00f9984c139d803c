"""Token requests to scores. Each back end implements `scoring.backend.Backend`."""
