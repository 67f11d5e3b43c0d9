import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3] / "helpers"))


class Leaderboard(list):
    columns = ("version",) if os.environ.get("STAND_IN_HAS_NO_LFS") else ("score",)


def get_leaderboard(competition):
    return Leaderboard([0])


def is_dataset_prepared(competition):
    return competition.answers.exists()


def download_and_prepare_dataset(competition, keep_raw):
    from coding import write_competition

    write_competition(competition.public_dir.parents[2], competition.id)
    if competition.id == os.environ.get("STAND_IN_REFUSES"):
        raise ValueError("Checksums do not match")
