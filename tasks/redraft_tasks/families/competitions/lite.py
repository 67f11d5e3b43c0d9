"""The track mle-lite: the competitions of MLE-bench Lite, and how to get them."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from redraft_core.base.console import notify
from redraft_core.base.errors import Failure
from redraft_core.base.files import read_text
from redraft_tasks.family import COMPETITION, PublishedScore, Track, TrackSpec
from redraft_tasks.registry import family_named
from redraft_tasks.reports import FamilyReport, RunView, describe_coding_run
from redraft_tasks.selection import TrackSettings

MLE_LITE = "mle-lite"
LITE = (
    "aerial-cactus-identification",
    "aptos2019-blindness-detection",
    "denoising-dirty-documents",
    "detecting-insults-in-social-commentary",
    "dog-breed-identification",
    "dogs-vs-cats-redux-kernels-edition",
    "histopathologic-cancer-detection",
    "jigsaw-toxic-comment-classification-challenge",
    "leaf-classification",
    "mlsp-2013-birds",
    "new-york-city-taxi-fare-prediction",
    "nomad2018-predict-transparent-conductors",
    "plant-pathology-2020-fgvc7",
    "random-acts-of-pizza",
    "ranzcr-clip-catheter-line-classification",
    "siim-isic-melanoma-classification",
    "spooky-author-identification",
    "tabular-playground-series-dec-2021",
    "tabular-playground-series-may-2022",
    "text-normalization-challenge-english-language",
    "text-normalization-challenge-russian-language",
    "the-icml-2013-whale-challenge-right-whale-redux",
)
LEAKS = {
    "dog-breed-identification": "its labels are in the public Stanford Dogs data set",
    "random-acts-of-pizza": "the field giver_username_if_known gives the label away",
}


class MleLite(TrackSpec):
    family = COMPETITION

    def load(self, data: Path, settings: TrackSettings, runs: Path | None) -> Track:
        folders = [data / name for name in settings.choose(MLE_LITE, LITE)]
        return Track(MLE_LITE, family_named(COMPETITION), folders, spec=self)

    def download_plan(
        self, settings: TrackSettings, source: str | None, revision: str | None
    ) -> dict[str, Any]:
        return {"competitions": settings.choose(MLE_LITE, LITE)}

    def download(self, plan: Mapping[str, Any], source: str | None, force: bool) -> dict[str, Any]:
        asyncio.run(_prepare(plan["path"], plan["competitions"]))
        return {}

    def benchmark_items(self, data: Path) -> Iterator[tuple[str, str, str]]:
        for name in LITE:
            if (file := data / name / "prepared/public/description.md").is_file():
                yield name, name, read_text(file)

    def benchmark_ids(self) -> Sequence[str]:
        return LITE

    def amend_report(self, run: RunView, report: FamilyReport) -> None:
        if (count := len(run.by_task)) < len(LITE):
            report.track_name = "mle-subset"
            report.warnings.append(f"a subset, with only {count} of the {len(LITE)} competitions")

    def describe(self, run: RunView) -> list[str]:
        return describe_coding_run(run)


SPEC = MleLite(
    MLE_LITE,
    "The 22 Kaggle competitions of MLE-bench Lite, scored by medals.",
    is_benchmark=True,
    fetched="by task",
    published=PublishedScore(
        81.8, "any-medal rate over 3 seeds, up to 12 h a task, with skills for each task", 1
    ),
)


async def _prepare(folder: Path, names: list[str]) -> None:
    """One competition that Kaggle withholds does not stop the others."""
    from redraft_graders.mle.official import Mlebench

    official, missed = Mlebench(folder), []
    for number, competition in enumerate(await official.describe(names), 1):
        notify(f"Competition {number}/{len(names)}: {competition.id}")
        try:
            if not official.is_ready(competition):
                await official.prepare(competition.id)
        except Failure:
            missed.append(competition.id)
    if missed:
        raise Failure(
            "download",
            f"mlebench could not prepare {', '.join(missed)}; its messages are above. Kaggle needs "
            "your key in ~/.kaggle/kaggle.json, and the rules accepted at "
            f"https://www.kaggle.com/c/{missed[0]}/rules. For a competition whose page offers no "
            "way to accept them, see https://github.com/openai/mle-bench/issues/14. "
            "The same command goes on from here.",
        )
