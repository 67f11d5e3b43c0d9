"""Score against rounds, as a picture."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from redraft_core.console import printable
from redraft_eval.summary import Report

_STYLES = {None: "o-", "restart": "+--", "blind": "x:"}  # Equal curves stay visible.


def plot_curves(report: Report, folder: Path) -> list[Path]:
    tracks = list(dict.fromkeys(result.track for result in report.results if result.curve))
    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(6.4 * len(tracks), 4.4), layout="constrained")
        for track, axes in zip(
            tracks, figure.subplots(1, len(tracks), squeeze=False)[0], strict=True
        ):
            results = [result for result in report.results if result.track == track]
            for result in results:
                rounds = [point.rounds for point in result.curve]
                (line,) = axes.plot(
                    rounds,
                    [point.score for point in result.curve],
                    _STYLES[result.control],
                    markersize=9 if result.control else 6,
                    clip_on=False,
                    label=printable(result.label) + ("*" if result.stand_in else ""),
                )
                low, high = ([point.interval[end] for point in result.curve] for end in (0, 1))
                axes.fill_between(rounds, low, high, color=line.get_color(), alpha=0.1, linewidth=0)
            axes.set_xticks(sorted({point.rounds for result in results for point in result.curve}))
            axes.set(title=printable(track), xlabel="Round budget", ylabel="Score, with 95% band")
            axes.set_ylim(0, max([100, *(p.interval[1] for r in results for p in r.curve)]))
            axes.spines[["top", "right"]].set_visible(False)
            axes.legend(frameon=False)
        notes = {f"* {r.model}: {r.stand_in}" for r in report.results if r.stand_in}
        if notes:
            figure.supxlabel(printable("\n".join(sorted(notes))), fontsize="small")
        paths = [folder / "curve.png", folder / "curve.svg"]
        for path in paths:
            figure.savefig(path, dpi=150)
    return paths
