"""Small environments of one pattern in many vocabularies, so that whole ones can be held out."""

from random import Random
from typing import Any

from redraft_synth.sources.environments.base import Builtin, Job, Row, Sample, ToolCaller, add_row

# Name, subject, entry, unit, verb, its two ways, and how an entry is taken back.
_VOCABULARIES = """
bakery order batch loaves bake fresh frozen discard
brewery tank transfer litres pump slowly quickly reverse
campus course grant seats offer online locally revoke
charity cause gift dollars donate directly anonymously withdraw
cinema show sale tickets sell online onsite void
clinic ward delivery doses supply daily urgently recall
cloud project quota cores allocate east west release
farm field sowing seeds sow manually mechanically uproot
garage fleet fitting tyres fit front rear remove
harbour ship load crates stow above below unload
hotel group block nights reserve early late cancel
kitchen banquet serving meals cook hot cold scrap
library branch loan books lend weekly monthly recall
mill contract lot sacks grind fine coarse reject
mine shaft haul tonnes lift upward sideways dump
museum gallery display items exhibit indoors outdoors retire
nursery garden planting trees plant young grown clear
payroll employee bonus points award publicly privately rescind
press title run copies print mono colour pulp
railway train coupling wagons attach ahead behind detach
school class handout laptops assign new used reclaim
studio album session hours book mornings evenings drop
telecom account credit minutes add prepaid postpaid deduct
utility district feed units route overhead underground cut
"""
_CODE = '''class Environment:
    """You {verb} {unit} for each {subject}. Nothing stops a {entry} from being made twice."""

    def get_{subject}(self, {subject}_id: str):
        """How many {unit} are still open."""
        made = sum(row["{unit}"] for row in self.list_{entry}({subject}_id))
        return {{"open": self.targets[{subject}_id] - made}}

    def list_{entry}(self, {subject}_id: str):
        """Each {entry} so far."""
        if {subject}_id not in self.targets:
            raise ValueError(f"There is no {subject} {{{subject}_id}}.")
        return [row for row in self.rows if row["{subject}_id"] == {subject}_id]

    def {verb}_{first}(self, {subject}_id: str, {unit}: int):
        """Make a {entry}."""
        self.list_{entry}({subject}_id)
        if type({unit}) not in (int, float) or {unit} <= 0 or {unit} % 1:
            raise ValueError("The {unit} must be a whole number above 0.")
        self.last_id += 1
        row = {{"id": f"R{{self.last_id}}", "{subject}_id": {subject}_id, "{unit}": int({unit})}}
        self.rows.append(row | {{"by": "assistant"}})
        return {{"made": row["id"]}}

    def {verb}_{second}(self, {subject}_id: str, {unit}: int):
        """Make one in another way."""
        return self.{verb}_{first}({subject}_id, {unit})

    def {undo}_{entry}(self, {entry}_id: str):
        """Take one back."""
        if all(row["id"] != {entry}_id for row in self.rows):
            raise ValueError(f"There is no {entry} {{{entry}_id}}.")
        self.rows = [row for row in self.rows if row["id"] != {entry}_id]
        return {{"removed": {entry}_id}}
'''


def _ledger(
    subject: str, entry: str, unit: str, verb: str, first: str, second: str, undo: str
) -> Builtin:
    code, key = _CODE.format(**locals()), f"{subject}_id"
    adders, remover = (f"{verb}_{first}", f"{verb}_{second}"), f"{undo}_{entry}"

    def state(rng: Random) -> Row:
        names = (f"{subject[0].upper()}{n}" for n in rng.sample(range(10, 100), 4))
        targets = {name: rng.randrange(30, 100) for name in names}
        return {"targets": targets, "rows": [], "last_id": rng.randrange(10, 70)}

    def some_row(rng: Random, books: Any) -> Row:
        return {key: rng.choice(list(books.targets)), unit: rng.randrange(2, 15)}

    def draw_some(rng: Random, books: Any) -> Sample:
        row = some_row(rng, books)
        return row, [(adders[0], row)]

    def add_some(caller: ToolCaller, **slots: str) -> None:
        caller.add(**{key: slots[key], unit: int(slots[unit])})

    def draw_rest(rng: Random, books: Any) -> Sample:
        add_row(rng, books, books.rows, "R", **(row := some_row(rng, books)))
        return row, [(adders[0], row | {unit: books.targets[row[key]] - row[unit]})]

    def add_rest(caller: ToolCaller, **slots: str) -> None:
        caller.add(**slots, **{unit: caller.read(f"get_{subject}", **slots)["open"]})

    def draw_twins(rng: Random, books: Any) -> Sample:
        row = some_row(rng, books)
        _, later = (add_row(rng, books, books.rows, "R", **row) for _ in "ab")
        return row, [(remover, {f"{entry}_id": later["id"]})]

    def remove_twin(caller: ToolCaller, **_: str) -> None:
        if len(rows := caller.rows()) > 1:
            caller.remove(rows[-1])

    which = f"{subject} {{{key}}}"
    jobs = (
        Job(f"{verb.title()} {{{unit}}} {unit} for {which}.", draw_some, add_some, "easy"),
        Job(f"{verb.title()} all that is open for {which}.", draw_rest, add_rest),
        Job(
            f"A {entry} for {which} was made twice. {undo.title()} the later one.",
            draw_twins,
            remove_twin,
            "medium",
        ),
    )
    return Builtin(code, state, "rows", f"list_{entry}", adders, remover, jobs)


LEDGERS = {
    name: _ledger(*words) for name, *words in map(str.split, _VOCABULARIES.strip().splitlines())
}
