"""Writes `results.json` and a self-contained HTML report."""

import base64
import json
from pathlib import Path

import jinja2

from fal_core.utils.files import write_durably
from fal_offline.compare.charts import render_charts
from fal_offline.compare.experiment import RANDOM
from fal_offline.compare.journal import Journal
from fal_offline.compare.results import ReferenceEmbeddings, Report

RESULTS_FILENAME, REPORT_FILENAME = "results.json", "report.html"


def format_estimate(policy: Report, name: str, sign: str = "") -> str:
    """Format the mean `name` of a policy with its standard error. `sign` is "+" to always show a sign."""
    error = policy[f"{name}_error"]
    return f"{policy[name]:{sign}.3f}" + ("" if error is None else f" \N{PLUS-MINUS SIGN} {error:.3f}")


def format_saving(policy: Report, name: str) -> str:
    """Format the saving `name` of a policy as a factor, marking a lower bound."""
    bound = "over " if policy[f"{name}_is_lower_bound"] else ""
    return "-" if policy[name] is None else f"{bound}{policy[name]:.2f}x"


def write_report(results: Report, output_directory: Path) -> None:
    """Write both files. `output_directory` must hold the finished runs behind `results`."""
    write_durably(output_directory / RESULTS_FILENAME, json.dumps(results).encode(), private=False)
    figures = render_charts(results, ReferenceEmbeddings(Journal(output_directory, RANDOM, 0)))
    images = {name: base64.b64encode(svg.encode()).decode() for name, svg in figures.items()}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template(REPORT_FILENAME).render(
        results, images=images, estimate=format_estimate, saving=format_saving
    )
    write_durably(output_directory / REPORT_FILENAME, page.encode(errors="replace"), private=False)
