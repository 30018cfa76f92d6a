"""What each kind of study does around its training runs."""

from typing import Any

from reid_jax.errors import ReidError
from reid_jax.reports import plots
from reid_jax.reports.study import progress_figure
from reid_jax.studies.description import Counts, DomainMap, MatchRanks, Quoted, Section, Table
from reid_jax.studies.domain_map import map_points
from reid_jax.studies.engine import Run, Steps
from reid_jax.studies.match_ranks import match_ranks_section
from reid_jax.studies.measuring import measure, pending, stored_results
from reid_jax.studies.planning import Plan
from reid_jax.studies.run_reports import has_report, linked_runs, write_run_report
from reid_jax.studies.tabulating import tabulate_counts, tabulate_quoted, tabulate_scores
from reid_jax.studies.view_results import ViewResults, scored
from reid_jax.studies.views import ViewPlan
from reid_jax.utils.console import log

type Report = tuple[list[dict[str, Any]], dict[str, bytes]]


class TableSteps(Steps):
    """Runs are independent, and each is scored as soon as it is trained."""

    def __init__(self, plan: Plan, devices: int | None) -> None:
        self.runs, self.missing = plan.runs, plan.missing
        self._plan, self._devices = plan, devices

    def check(self) -> None:
        if self.missing and self._plan.study.allows_fewer_sources:
            log.warning("a mixture trains on those of its sources that are at hand, and is marked in the tables")

    def before_training(self, run: Run) -> None:
        pass

    def is_scored(self, run: Run) -> bool:
        return not pending(self._plan, run)

    def score(self, run: Run) -> None:
        measure(self._plan, run, self._devices)

    def report(self) -> Report:
        for run in self.runs:
            if run.is_trained() and not has_report(run):  # It is only for a figure, or an earlier release scored it.
                write_run_report(run, stored_results(self._plan, run))
        entries, figures = [], {}
        for number, section in enumerate(self._plan.study.sections, 1):
            entry, figure = self._entry_and_figure(section)
            name = f"figure-{number}.svg"
            if figure:
                figures[name] = figure
            entries.append(entry | {"figure": name if figure else None, "runs": linked_runs(self._runs_of(section))})
        return entries, figures

    def _runs_of(self, section: Section) -> list[tuple[str, Run]]:
        """The section's runs, each with the name of its row."""
        if isinstance(section, Table):
            rows = {id(row): row for row, _ in section.cells()}  # A row has a cell for each target.
            return [(row.name, run) for row in rows.values() for run in self._plan.runs_of(row)]
        if isinstance(section, DomainMap | MatchRanks) and section.row:
            return [(section.row.name, self._plan.runs_of(section.row)[0])]
        return []

    def _entry_and_figure(self, section: Section) -> tuple[dict[str, Any], bytes | None]:
        plan = self._plan
        match section:
            case Counts():
                return tabulate_counts(plan, section), None
            case Quoted():
                return tabulate_quoted(section), None
            case MatchRanks():
                return match_ranks_section(plan, section, self._devices)
            case DomainMap():
                return {"kind": "map", "title": section.title, "note": section.note}, self._map(section)
        entry = tabulate_scores(plan, section)
        return entry, progress_figure(entry) if section.plot else None

    def _map(self, section: DomainMap) -> bytes | None:
        try:
            points = map_points(self._plan, section)
        except ReidError as error:  # The tables matter more than the map.
            self.missing[section.title] = str(error)
            return None
        return plots.scatter_plot(points) if points else None


class ViewSteps(Steps):
    """Later runs train on the images of earlier ones, and all are scored together at the end."""

    def __init__(self, plan: ViewPlan) -> None:
        self.runs, self.missing = plan.runs, plan.missing
        self._plan = plan

    def check(self) -> None:
        if not self.missing:
            self._plan.check()

    def before_training(self, run: Run) -> None:
        self._plan.generate_for(run)

    def is_scored(self, run: Run) -> bool:
        return True

    def score(self, run: Run) -> None:
        if run.config.task == "reid":
            scored(self._plan, run)  # For its report. The tables reuse its cached embeddings.

    def report(self) -> Report:
        results = ViewResults(self._plan, is_ready=all(run.is_trained() for run in self.runs))
        for run in self.runs:
            if run.is_trained() and not has_report(run):  # A generator or a classifier has only curves to show.
                write_run_report(run)
        return results.sections, results.figures
