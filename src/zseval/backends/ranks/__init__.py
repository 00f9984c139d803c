"""The back end in which the ranks of a `torch.distributed` group share a model's requests."""
