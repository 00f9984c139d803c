"""What counts as a lack of memory."""

import pytest
import tiny

from zseval.types import TokenRequest


@pytest.mark.parametrize(
    "message",
    [
        "Invalid buffer size: 18.75 GiB",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
def test_the_batch_is_halved_when_a_device_lacks_memory(message):
    model, failures = tiny.model(), []

    def fail_on_large_batches(module, args):
        if args[0].numel() > 300:
            failures.append(message)
            raise RuntimeError(message)

    model.transformer.wte.register_forward_pre_hook(fail_on_large_batches)
    requests = [TokenRequest((token,) * 8, (1, 2)) for token in range(100)]
    tiny.assert_equals_plain(model, requests, "tree", budget=512)
    assert failures
