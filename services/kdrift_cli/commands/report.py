"""`kdrift report`."""

from contextlib import suppress
from pathlib import Path

from kdrift_cli.offline import OutFile, RunPath, findings, refuse_to_overwrite, write_new
from kdrift_cli.output import printable
from kdrift_core.base.extras import needs_extra
from kdrift_core.errors import NotApplicableError


@needs_extra("server")
def report(run: RunPath, out: OutFile = Path("report.html")) -> None:
    """Write the verdicts and their figures as one HTML file.

    It needs no server, and nor does its reader.
    """
    from kdrift_core import analyze, open_run
    from kdrift_core.catalog import ANALYSES
    from kdrift_core.results import NOT_APPLICABLE, Result
    from kdrift_dashboard.data.source import Address
    from kdrift_dashboard.render.report import FIGURE_NEEDS, render_report

    opened = open_run(run)
    refuse_to_overwrite(out)
    results: dict[Address, Result] = {("performance", None, None): analyze(opened, "performance")}
    if opened.manifest.has_subnetworks:
        with suppress(NotApplicableError):
            results["subnetworks", None, None] = analyze(opened, "subnetworks")
    # The run keeps what `findings` computes, so asking again costs nothing.
    for verdict in findings(opened):
        for name in ["recovery"] if verdict.cause in (None, "none") else FIGURE_NEEDS:
            address = name, verdict.task, None if ANALYSES[name].scope == "task" else verdict.stage
            try:
                results[address] = analyze(opened, *address)
            except NotApplicableError as error:
                results[address] = {NOT_APPLICABLE: str(error)}
    write_new({out: render_report(opened.manifest, results).encode()})
    print(printable(str(out)))
