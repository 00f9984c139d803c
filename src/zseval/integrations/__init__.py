"""zseval inside other tools. Each name is imported on first use."""

from typing import TYPE_CHECKING, Any

from zseval.extras import import_extra
from zseval.models.generators import generators_restored

if TYPE_CHECKING:
    from zseval.integrations.harness import ZsevalLM
    from zseval.integrations.trainer import ZsevalCallback

__all__ = ["ZsevalCallback", "ZsevalLM"]


@generators_restored()
def __getattr__(name: str) -> Any:
    if name == "ZsevalCallback":
        from zseval.integrations.trainer import ZsevalCallback

        return ZsevalCallback
    if name == "ZsevalLM":
        import_extra("lm_eval", "lm-eval")
        from zseval.integrations.harness import ZsevalLM

        return ZsevalLM
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
