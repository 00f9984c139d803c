"""The flags of the commands that read stored runs."""

from typing import Annotated, Any

from zseval.cli.flags import option

# One flag for each field of `Judging`.
JUDGING_FLAGS: dict[str, Any] = {
    "seeds": Annotated[
        bool,
        option(
            "--seeds",
            None,
            "Take each folder for one recipe's repeats, as RECIPE/SEED or RECIPE/SEED/STEP, and "
            "allow for the noise between the seeds.",
        ),
    ],
    "paired_seeds": Annotated[
        bool,
        option(
            "--paired-seeds",
            None,
            "As --seeds, where runs of one name share their initialisation and order of data.",
        ),
    ],
    "step": Annotated[
        int | None, option("--step", "N", "Judge each training at this step. Default: its last.")
    ],
    "last": Annotated[
        int | None, option("--last", "K", "Judge each training by its mean over its last K steps.")
    ],
}
