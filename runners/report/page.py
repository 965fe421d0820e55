"""Fills the templates of the report's page."""

import math
from collections.abc import Sequence
from typing import Any

import jinja2
import pandas as pd

from envs.words import counted
from runners.config.suites import SUITES
from runners.report.analysis import Analysis
from runners.report.curve_figures import PUBLISHED
from runners.report.curves import LEADING_PLOTS
from runners.report.estimates import AGGREGATE_RESAMPLES, AGGREGATES, FEWEST_SEEDS, RESAMPLES
from runners.report.figures import ReportFigures
from runners.report.pooling import UNSET, Settings, differing, grouped
from runners.report.style import MOST_DRAWN
from runners.report.suite_scores import LEARNED
from runners.report.suite_tables import beside_published
from runners.report.text import compact, listing, number

# The columns of runs.csv that say what a run ran on. Runs that agree in all of them share a "setup".
_SETUP_TITLES = {
    "qcade": "Qcade",
    "backend": "Backend",
    "hardware": "Hardware",
    "packages": "Packages",
    "user_code": "User code",
    "bit_exact": "Bit-exact",
}


def render_page(analysis: Analysis, figures: ReportFigures, tables: dict[str, pd.DataFrame]) -> str:
    """Returns the page's HTML. `tables` is by file name."""
    setup_numbers = tables["runs.csv"].groupby(list(_SETUP_TITLES), sort=False).ngroup() + 1
    runs = tables["runs.csv"].assign(setup="S" + setup_numbers.astype(str))
    template = _environment().get_template("page.html")
    return template.render(
        analysis=analysis,
        options=analysis.options,
        figures=figures,
        table_files=list(tables),
        scores={game: rows.to_dict("records") for game, rows in tables["scores.csv"].groupby("game")},
        suites=grouped(analysis.suite_scores, lambda result: result.suite),
        beside=beside_published(analysis.suite_scores, analysis.options),
        runs=runs.to_dict("records"),
        setups=runs.drop_duplicates("setup").to_dict("records"),
        protocols=_contrast([protocol.settings for protocol in analysis.protocols]),
        configs=_contrast([method.settings for method in analysis.methods]),
        legend={label: style for legend in figures.legends.values() for label, style in legend.items()},
        leading_plots=[PUBLISHED.name, *(plot.name for plot in LEADING_PLOTS)],
        findings=tables.get("findings.csv", pd.DataFrame()).to_dict("records"),
        has_published=any(game.published for game in analysis.games),
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("runners.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, compact=compact, counted=counted, listing=listing)
    environment.tests.update(finite=math.isfinite)
    environment.globals.update(
        zip=zip,
        AGGREGATES=AGGREGATES,
        AGGREGATE_RESAMPLES=AGGREGATE_RESAMPLES,
        FEWEST_SEEDS=FEWEST_SEEDS,
        LEARNED=LEARNED,
        MOST_DRAWN=MOST_DRAWN,
        RESAMPLES=RESAMPLES,
        SETUP_TITLES=_SETUP_TITLES,
        SUITES=SUITES,
        UNSET=UNSET,
    )
    return environment


def _contrast(settings: Sequence[Settings]) -> dict[str, Any]:
    """Splits some methods' or protocols' settings into the names that differ and the values that all share."""
    differences = differing(settings)
    shared = {name: value for name, value in sorted(settings[0].items()) if name not in differences}
    return {"columns": settings, "differing": differences, "shared": shared}
