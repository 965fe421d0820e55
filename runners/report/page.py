"""Fills the page's template."""

from collections.abc import Sequence
from typing import Any

import jinja2

from runners.config.suites import SUITES
from runners.report import text
from runners.report.analysis import Analysis
from runners.report.estimates import AGGREGATE_RESAMPLES, AGGREGATES, FEWEST_SEEDS, RESAMPLES
from runners.report.figures import Figures
from runners.report.look import MOST_DRAWN
from runners.report.pooling import UNSET, Settings, differing, grouped
from runners.report.runs import Run
from runners.report.suite_scores import LEARNED
from runners.report.suite_tables import beside_published
from runners.report.tables import provenance, run_rows, score_rows


def render_page(analysis: Analysis, figures: Figures, tables: list[str], videos: dict[Run, str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("runners.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=text.number, compact=text.compact, counted=text.count, listing=text.listing)
    environment.globals.update(AGGREGATES=AGGREGATES, UNSET=UNSET, zip=zip)
    facts = [tuple(provenance(run, method).items()) for method in analysis.methods for run in method.runs]
    setups = {setup: f"S{number}" for number, setup in enumerate(dict.fromkeys(facts), 1)}
    return environment.get_template("page.html").render(
        analysis=analysis,
        options=analysis.options,
        figures=figures,
        tables=tables,
        scores={game.name: list(score_rows(game, analysis.options)) for game in analysis.games},
        suites=grouped(analysis.suite_scores, lambda result: result.suite),
        beside=beside_published(analysis.suite_scores, analysis.options),
        runs=[row | {"setup": setups[setup]} for row, setup in zip(run_rows(analysis, videos), facts, strict=True)],
        setups=setups,
        protocols=_contrast([protocol.settings for protocol in analysis.protocols]),
        configs=_contrast([method.settings for method in analysis.methods]),
        legend={label: pen for legend in figures.legends.values() for label, pen in legend.items()},
        has_published=any(game.published for game in analysis.games),
        SUITES=SUITES,
        LEARNED=LEARNED,
        MOST_DRAWN=MOST_DRAWN,
        FEWEST_SEEDS=FEWEST_SEEDS,
        AGGREGATE_RESAMPLES=AGGREGATE_RESAMPLES,
        RESAMPLES=RESAMPLES,
    )


def _contrast(settings: Sequence[Settings]) -> dict[str, Any]:
    apart = differing(settings)
    shared = {name: value for name, value in sorted(settings[0].items()) if name not in apart}
    return {"columns": settings, "apart": apart, "shared": shared}
