"""The tests of what calibration and the engineered prompt do."""

from zseval.analysis.run.analysis import Analysis
from zseval.report.document import Table
from zseval.report.tables.run import NamedTest, table_of_tests
from zseval.report.vocabulary import EFFECT_WORDS


def effects_table(analysis: Analysis) -> Table:
    results = [*analysis.effects.per_benchmark, *analysis.effects.means]
    tests = [
        NamedTest(result.first_cells, EFFECT_WORDS[result.effect.name].title, result.test)
        for result in results
    ]
    return table_of_tests("effects", "What each strategy does to accuracy", "Strategy", tests)
