"""What `zseval.compare` gives."""

from collections.abc import Sequence

from zseval.analysis.compare.check import Checked, check
from zseval.analysis.compare.comparison import Comparison
from zseval.analysis.records.comparisons import comparison_json
from zseval.analysis.records.results_and_changes import Json
from zseval.report.check_outcome import check_records, objections
from zseval.report.render.html import as_fragment
from zseval.report.reports import answer_of, comparison_report


class _Compared:
    def __init__(self, comparison: Comparison, checks: Sequence[Checked] = ()) -> None:
        self._comparison = comparison
        self._lists = comparison_json(comparison)
        self.shared_items: dict[str, int] = self._lists["shared_items"]
        self.level: float = self._lists["level"]
        self._checks = checks
        self.check = check_records(checks)

    def __repr__(self) -> str:
        return answer_of(self._comparison).text

    def _repr_html_(self) -> str:
        return as_fragment(comparison_report(self._comparison, self._checks))

    def failures(self, max_bits: float | None = None, max_kl: float | None = None) -> list[str]:
        """Give what `compare --check` would not pass, as sentences."""
        return objections(check(self._comparison, max_bits, max_kl))


class Differences(_Compared):
    """One model minus a base. Its attributes are the lists of `zseval compare --json`."""

    def __init__(self, comparison: Comparison, checks: Sequence[Checked] = ()) -> None:
        super().__init__(comparison, checks)
        self.effects: list[Json] = self._lists["effects"]
        self.mean_effects: list[Json] = self._lists["mean_effects"]
        self.headline_mean_effects: list[Json] = self._lists["headline_mean_effects"]
        self.measures: list[Json] = self._lists["measures"]
        self.fidelity: list[Json] = self._lists["fidelity"]
        self.closer: list[Json] = self._lists["closer"]


class RecipeDifferences(_Compared):
    """One recipe minus a base. Its attributes are the lists of `zseval compare --seeds --json`."""

    def __init__(self, comparison: Comparison, checks: Sequence[Checked] = ()) -> None:
        super().__init__(comparison, checks)
        self.recipes: list[Json] = self._lists["recipes"]
        self.recipe_methods: list[Json] = self._lists["recipe_methods"]
        self.recipe_results: list[Json] = self._lists["recipe_results"]
