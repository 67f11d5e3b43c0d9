"""A report's main figures, for the terminal."""

from redraft_core.base.console import printable
from redraft_core.base.terminal_tables import print_table
from redraft_eval.analysis.summary import Report
from redraft_eval.show import overall, sentences, tables


def print_report(report: Report) -> None:
    by_track = report.by_track()

    def show(*lines: str) -> None:
        for line in lines:
            print(printable(line), flush=True)

    for track, results in by_track.items():
        show(*(f"{answer}\n" for result in results for answer in result.own.answers))
        shown = tables.for_terminal(results)
        if any(result.curve or not result.own.answers for result in results):
            show(f"Track {track}. {shown[0].title}:")
            for table in shown:
                if table not in (shown[0], tables.rates(results)):
                    show(f"{table.title}:")
                print_table(table.header, table.rows, table.text_columns)
                show(*table.notes)
        show(*sentences.headlines(results))
        for question, answers in sentences.findings(results).items():
            show(question, *(f"  {answer}" for answer in answers))
        show(*sentences.stand_ins(results), *sentences.cautions(results))
        show(*sentences.method(results), *sentences.provenance(results), "")
    overview = [tables.overview(report)] if report.published or len(by_track) > 1 else []
    for table in *overview, *overall.tables(report):
        show(f"{table.title}:")
        print_table(table.header, table.rows, table.text_columns)
        show(*table.notes)
