"""What a GGUF file says about itself."""

from typing import Any, NamedTuple

from zseval.models.location import Location


class GgufHeader(NamedTuple):
    keys: dict[str, Any]  # A list of strings, such as the vocabulary, is given as its length.
    tensor_names: tuple[str, ...]

    @property
    def architecture(self) -> str:
        return str(self.keys["general.architecture"])


def read_header(location: Location) -> GgufHeader:
    # The gguf package's own reader takes seconds on a real vocabulary.
    from transformers.integrations.gguf import read_gguf_metadata

    return GgufHeader(*read_gguf_metadata(str(location.gguf_path)))
