"""How a site's decisions fared on its held-out and its test patients."""

from collections.abc import Mapping
from typing import Any

from sitecal_client.stages.rules import CalibrationData, compare_rules
from sitecal_shared.arrays import Flags, Ints
from sitecal_shared.conformal.patients import Decisions
from sitecal_shared.metrics.evaluation import evaluate
from sitecal_shared.metrics.tables import Outcomes, tabulate
from sitecal_shared.protocol.fixed_point import Totals
from sitecal_shared.protocol.membership import Holding
from sitecal_shared.study import Study


def measure(
    data: CalibrationData,
    decisions: Decisions,
    study: Study,
    *,
    levels: Mapping[str, Ints],
    held_out: Flags,
    test: Flags,
) -> tuple[dict[Holding, Totals], dict[str, Any]]:
    """The tables that sites sum, and the measured fields of `SiteResults`."""

    def tables_of(rows: Flags) -> Totals:
        own_levels = {group: level[rows] for group, level in levels.items()}
        return tabulate(Outcomes(data.scores.take(rows), decisions.take(rows), own_levels), study)

    tables = {Holding.HELD_OUT: tables_of(held_out), Holding.TEST: tables_of(test)}
    rules, test_rules = compare_rules(data, study, [held_out, test])
    return tables, {
        "held_out": evaluate(tables[Holding.HELD_OUT], study, exact=True),
        "test": evaluate(tables[Holding.TEST], study, exact=True) if test.any() else None,
        "rules": rules,
        "test_rules": test_rules,
    }
