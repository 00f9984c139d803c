"""The ways to lay requests out for a model. Each gives the plain scorer's scores."""
