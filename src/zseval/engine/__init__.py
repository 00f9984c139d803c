"""From text requests to log-probabilities. Importing the package alone does not import torch."""
