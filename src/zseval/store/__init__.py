"""The record of a run: its files, its older formats, the folders that hold it, lm-eval's logs."""
