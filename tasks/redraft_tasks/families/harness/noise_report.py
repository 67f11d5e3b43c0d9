"""Turns a harness's report into that of a noisy track, which holds no official figure."""

from dataclasses import replace

from redraft_core.chat.roles import USER
from redraft_tasks.noise import report as noise
from redraft_tasks.noise.settings import CLEAN, WITH_FAULTS, condition_of
from redraft_tasks.reports import FamilyReport, RateTable, RunView


def with_noise(run: RunView, plain: FamilyReport) -> FamilyReport:
    clean, condition = condition_of(run.track)
    plain = replace(plain, topics={**plain.topics, "noise": noise.TOPIC})
    if condition == CLEAN:
        return plain
    recovery, faults, users = noise.recovery_rate(run), noise.by_fault(run), noise.by_user(run)
    graded, rows = plain.figures["official"] or {}, dict(plain.rates.rows if plain.rates else {})
    figures = {
        "condition": condition,
        "pass_k": graded.get("pass_k"),
        "categories": graded.get("categories"),
        "recovery": recovery,
        **noise.fault_counts(run),
        "by_fault": faults,
        "by_user": users,
        "user": run.settings.roles[USER].model,
    }
    rows |= {"recovery": recovery} if recovery else {}
    rows |= {f"fault: {name}": rate for name, rate in faults.items()}
    rows |= {f"user: {name}": rate for name, rate in users.items()}
    conditions = [*plain.conditions, f"noise seed {run.settings.noise_seed}"]
    conditions += [noise.faults_in_words(run)] if condition in WITH_FAULTS else []
    name, notes = plain.track_name, [noise.RECOVERY] if recovery else []
    return replace(
        plain,
        figures={"official": None, "tools": figures},
        warnings=["under Redraft's own noise, so no official figure", *plain.warnings],
        conditions=conditions,
        rates=RateTable("Success under noise, as the harness grades it", "cases", rows, notes),
        track_name=name and run.track.replace(clean, clean + name.removeprefix(run.track), 1),
        why_unofficial="under noise",
        clean_track=clean,
    )
