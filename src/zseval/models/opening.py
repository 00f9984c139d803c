"""Find out what kind of stored model a name stands for."""

from zseval.models.files.location import MODEL_MARKERS, is_gguf_file, locate
from zseval.models.gguf.source import GgufSource
from zseval.models.stored import StoredModel
from zseval.settings import ModelSettings


def open_files(name: str, settings: ModelSettings) -> StoredModel:
    if is_gguf_file(name):
        return GgufSource(locate(name, settings.revision, MODEL_MARKERS), settings)
    from zseval.models.source import ModelSource  # imports torch and transformers

    return ModelSource(name, settings)
