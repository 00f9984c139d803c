"""The steps of a training: how they are labelled, and which of them a curve shows."""

MOST_STEPS_ON_THE_PAGE = 32  # so that the thousandth step's page costs no more than this one's


def step_label(name: str, step: int) -> str:
    """Label a run so that a curve finds its training: by what stands before the last slash."""
    return f"{name}/step-{step}"


def steps_to_show(steps: list[int]) -> list[int]:
    """Pick every second, fourth, ... of many sorted steps, and always the first and the last.

    Doubling the stride keeps the steps that were shown before, which so need not be read again.
    """
    earlier = steps[:-1]
    last = steps[-1]
    stride = 1
    while len(earlier[::stride]) >= MOST_STEPS_ON_THE_PAGE:
        stride *= 2
    return [*earlier[::stride], last]
