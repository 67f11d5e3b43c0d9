"""The research protocol, over HTTP."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft.settings.tracks import track_settings
from redraft_core.base.errors import UsageError
from redraft_synth.dataset.build import make_dataset
from redraft_synth.dataset.settings import DatasetSettings
from redraft_tasks.families.research.answers import TieredReviewer, read_confidence
from research import GOLD, QUESTION, finishing, research, reviewing, seen
from support import calling, completion

SEARCH = calling(("search", {"query": ["ferry"]}))
FULL = 400, {"error": {"message": "This model's maximum context length is 100 tokens."}}


def judged_by(server):
    return {"judge": {"model": "j", "base_url": server.url}}


async def test_each_tier_and_that_only_the_judge_sees_the_gold(endpoint, web):
    web.respond = lambda body: completion(f"correct: {'yes' if 'crane' in str(body) else 'no'}")
    result = await research(
        endpoint,
        *(SEARCH, calling(("visit", {"url": "corpus://ferry.md", "goal": "the yard"}))),
        *(completion("Built at Marrowgate."), finishing("gull", 92), reviewing()),
        *(finishing("tern", "40%"), reviewing(0), finishing("crane", "0.95")),
        roles=judged_by(web),
    )
    assert [point.score for point in result.curve] == [0, 0, *[100] * 8]
    assert (result.endings, result.tallies["reviews"]) == ({"accepted": 1}, 2)
    assert "It was built at Marrowgate." in seen(endpoint, 3)[0]
    audit, elsewhere = seen(endpoint, 5)[0], seen(endpoint, 7)[0]
    assert ("Audit it" in audit, "Built at Marrowgate." in audit) == (True, True)
    assert "Audit it" not in elsewhere
    assert "The yard is Marrowgate." in seen(endpoint, 6)[2]
    assert seen(endpoint, 8)[1:] == [seen(endpoint, 1)[1], "Rounds left: 8."]
    assert [body["max_tokens"] for body in endpoint.bodies[4:6]] == [16384, 4096]
    assert endpoint.bodies[1]["chat_template_kwargs"]["preserve_thinking"]
    assert GOLD not in json.dumps(endpoint.bodies)
    assert all(GOLD in str(body) for body in web.bodies[1:])
    assert make_dataset([Path("run")], DatasetSettings(), Path("data")).rows == {"train": 2}


async def test_the_most_confident_answer_counts_and_the_last_round_is_not_reviewed(endpoint):
    replies = finishing(GOLD, 80), reviewing(), finishing("b", 80), reviewing(), finishing("c")
    result = await research(endpoint, *replies, rounds=3)
    assert (result.score, result.own.figures["research"]) == (100, {"exact_match": 100})
    result = await research(endpoint, reviewing(), finishing("d", 81), rounds=4)
    assert [point.score for point in result.curve] == [100, 100, 100, 0]


async def test_an_unreadable_review_keeps_the_findings(endpoint):
    result = await research(
        endpoint, SEARCH, finishing("a", 5), completion("{"), finishing("b", 99)
    )
    assert "corpus://ferry.md" in seen(endpoint)[3]
    assert "1 review could not be read" in result.warnings[0]


async def test_no_empty_answer_is_accepted_and_finish_must_stand_alone(endpoint):
    both = calling(("search", {"query": "x"}), ("finish", {"answer": "a", "confidence": 99}))
    replies = finishing(" ", 99), finishing("\u200b", 99), SEARCH, both, finishing(GOLD, 99)
    assert (await research(endpoint, *replies, rounds=1)).score == 100
    assert "must be the only call" in seen(endpoint)[-1]


@pytest.mark.parametrize("budget", ["calls_per_round", "max_calls"])
@pytest.mark.parametrize("last", [finishing(GOLD, 10), completion(GOLD)])
async def test_a_spent_budget_forces_an_answer(endpoint, budget, last):
    rounds = 1 if budget == "calls_per_round" else 5
    result = await research(endpoint, SEARCH, SEARCH, last, rounds=rounds, **{budget: 3})
    assert "budget is spent" in seen(endpoint)[-1]
    assert (result.score, result.tallies["forced_answers"], len(endpoint.bodies)) == (100, 1, 4)


async def test_a_forced_agent_may_only_answer_and_reviews_count_as_calls(endpoint):
    replies = finishing("a", 1), reviewing(), *[SEARCH] * 8, finishing(GOLD, 2)
    result = await research(endpoint, *replies, max_calls=11)
    assert "no other tool will run" in seen(endpoint)[-1]
    assert (result.score, result.endings) == (100, {"calls_spent": 1})


async def test_the_time_budget_forces_an_answer(endpoint, monkeypatch):
    monkeypatch.setattr("redraft_core.base.clock.Clock.lap", lambda self: 1500)
    result = await research(endpoint, SEARCH, finishing(GOLD, 1), hours=1)
    assert "budget is spent" in seen(endpoint)[-1]
    assert (result.score, result.endings) == (100, {"time_spent": 1})


@pytest.mark.parametrize(
    "trigger",
    [
        [
            calling(
                ("search", {"query": "ferry"}),
                usage={"prompt_tokens": 128_000, "completion_tokens": 1},
            )
        ],
        [SEARCH, FULL, FULL],
    ],
)
async def test_a_refresh_keeps_the_newest_observation(endpoint, trigger):
    result = await research(endpoint, *trigger, completion("My notes."), finishing(GOLD, 99))
    _, brief, digest = seen(endpoint)
    assert (QUESTION in brief, "My notes." in digest, "ferry.md" in digest) == (True, True, True)
    assert result.score == 100


async def test_an_overflow_is_never_judged(endpoint, web):
    result = await research(endpoint, FULL, FULL, roles=judged_by(web))
    assert (result.endings, len(web.bodies)) == ({"context_overflow": 1}, 1)


async def test_update_context_and_calls_left_as_markup(endpoint):
    markup = (
        "Saving.\n<tool_call>\n<function=update_context>\n<parameter=context>\nYard: M.\n"
        "</parameter>\n</function>\n</tool_call>"
    )
    answer = f"<function=finish><parameter=answer>{GOLD}<parameter=confidence>95%</function>"
    result = await research(
        endpoint, SEARCH, completion(markup), completion(None, reasoning=answer)
    )
    assert ("Yard: M." in seen(endpoint)[2], len(seen(endpoint))) == (True, 3)
    assert result.endings == {"accepted": 1}


@pytest.mark.parametrize(("control", "messages"), [("restart", 2), ("blind", 4)])
async def test_a_control_has_no_review_but_the_same_acceptance(endpoint, control, messages):
    result = await research(endpoint, finishing("a", 92), finishing(GOLD, 95), control=control)
    assert (result.endings, len(seen(endpoint))) == ({"accepted": 1}, messages)


async def test_the_code_interpreter_is_sandboxed_and_off_unless_asked_for(endpoint):
    code = calling(
        ("code_interpreter", {"code": "import os; print(os.path.exists('q.jsonl'), 6*7)"})
    )
    await research(endpoint, code, finishing("a", 99), code_interpreter=True)
    assert seen(endpoint)[-1] == "False 42\n"
    await research(endpoint, code, finishing("a", 99), run="other")
    assert "no such tool" in seen(endpoint)[-1]


async def test_an_unreadable_verdict_fails_the_case_and_resuming_asks_only_the_judge(endpoint, web):
    web.play(*[completion("Hard to say.")] * 4, completion(), completion("**Correct:** Yes"))
    result = await research(endpoint, finishing("a", 99), roles=judged_by(web))
    assert (result.failed, result.score) == (1, 0)
    assert (await research(endpoint, roles=judged_by(web))).score == 100
    assert "**Correct:** Yes" in next(Path("run").rglob("result.json")).read_text()


async def test_prompts_from_files_are_used_and_bind_the_run(endpoint, web):
    Path("task.txt").write_text('Q={question} {"x": {answer}}')
    Path("judge.txt").write_text("{answer}|{response}")
    files = {"prompt_file": "task.txt", "judge_prompt_file": "judge.txt", "roles": judged_by(web)}
    web.respond = lambda body: completion("Correct")
    await research(endpoint, finishing("{answer}", 99), **files)
    assert seen(endpoint)[1] == f'Q={QUESTION} {{"x": {{answer}}}}'
    assert seen(web) == [f"{GOLD}|{{answer}}"]
    Path("judge.txt").write_text("{answer}/{response}")
    with pytest.raises(UsageError, match="judge's prompt changed"):
        await research(endpoint, **files)


@pytest.mark.parametrize(
    ("text", "confidence"),
    [
        *[(text, 95) for text in ("95", "0.95", ".95", "0,95", "95 %", "about 95/100")],
        *[("1", 1), ("1.0", 100), ("0.5%", 0.5), ("9 out of 10", 90), ("90-99", 90), ("0", 0)],
        *[(text, None) for text in ("", "high", "101", "-5", "nan")],
    ],
)
def test_confidence(text, confidence):
    assert read_confidence(text) == confidence


@given(st.text("0123456789.,%/- e"), st.integers(2, 100))
def test_any_confidence_is_in_range_and_its_spellings_agree(text, percent):
    assert 0 <= (read_confidence(text) or 0) <= 100
    spellings = str(percent), f"{percent}%", f"{percent / 100:.2f}", f"{percent}/100"
    assert set(map(read_confidence, spellings)) == {percent}


fields = st.none() | st.booleans() | st.integers(0, 2) | st.lists(st.text("a\ud800", max_size=2))


@given(fields, fields, st.text('{}"a: '))
def test_any_review_gives_notes_that_can_be_recorded_or_none(value, known, chatter):
    review = reviewing(value, known)[1]["choices"][0]["message"]["content"]
    notes = TieredReviewer(QUESTION, 90).notes(None, review + chatter)
    assert bool(notes and notes.encode()) == bool(value == 1 and known)
    assert (notes == "") == (value == 0)


def test_a_question_needs_no_other_family_sandbox_or_parser(endpoint):
    Path("q.csv").write_text("question,answer\nWhy?,a\n")
    endpoint.respond = lambda body: finishing("a", 99)
    argv = [sys.executable, "-X", "importtime", "-m", "redraft", "eval", "questions"]
    argv += ["--data-path", "q.csv", "--searxng-url", endpoint.address]
    argv += ["--model", "m", "--base-url", endpoint.url]
    said = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition(" ")[2] for line in said.splitlines()}
    unused = {
        f"redraft_tasks.families.{name}.task" for name in ("ml", "scripted", "tools", "harness")
    }
    unused |= {"redraft_tasks.workspace.workspace", "redraft_core.sandbox.choice"}
    unused |= {"pandas", "sklearn", "selectolax", "pypdfium2", "tantivy", "docker", "mcp"}
    assert ("redraft_tasks.families.research.task" in imported, imported & unused) == (True, set())


async def test_a_full_context_ends_only_the_round_and_the_review_reads_the_thinking(endpoint):
    thinking = calling(("search", {"query": "ferry"}), reasoning="By induction.")
    replies = thinking, FULL, reviewing(), finishing(GOLD, 99)
    assert (await research(endpoint, *replies, profile="default")).score == 100
    assert "By induction." in seen(endpoint, -2)[0]


async def test_a_refresh_does_not_bring_back_what_a_review_dropped(endpoint):
    replies = finishing("WRONG", 50), reviewing(0), SEARCH, FULL, FULL, completion("Notes.")
    await research(endpoint, *replies, finishing(GOLD, 99))
    assert "WRONG" not in str(seen(endpoint))


async def test_a_page_that_the_summariser_refuses_is_shown_raw(endpoint):
    visit = calling(("visit", {"url": "corpus://ferry.md", "goal": "the yard"}))
    result = await research(endpoint, visit, completion("", "content_filter"), finishing("a", 99))
    assert ("built at Marrowgate" in seen(endpoint)[-1], result.tallies["pages_shown_raw"]) == (
        1,
        1,
    )


async def test_a_dataset_of_private_questions_is_private(endpoint):
    await research(endpoint, finishing(GOLD, 99), track="gaia")
    with pytest.raises(UsageError, match="--allow-benchmarks gaia"):
        make_dataset([Path("run")], DatasetSettings(), Path("data"))
    card = make_dataset([Path("run")], DatasetSettings(allow_benchmarks="gaia"), Path("data"))
    assert card.decontamination["gaia"] == "allowed, so not checked"
    assert "Benchmark data was allowed in: gaia" in Path("data/README.md").read_text()
    assert Path("data/PRIVATE.txt").exists()


async def test_an_agent_that_only_talks_still_gives_its_answer(endpoint):
    assert (await research(endpoint, *[completion(GOLD)] * 3, rounds=1)).score == 100


async def test_gaias_official_score_outlives_its_judge(endpoint, web):
    result = await research(endpoint, finishing(GOLD, 99), track="gaia", roles=judged_by(web))
    assert (result.failed, result.own.figures["research"]) == (
        0,
        {"exact_match": 100, "judged": None},
    )


@pytest.mark.parametrize(("model", "top_k"), [("m", 20), ("other", None)])
def test_the_summariser_keeps_the_profiles_sampling_only_for_the_same_model(model, top_k):
    flags = {"model": "m", "roles": {"summariser": {"model": model}}}
    summariser = track_settings("gaia", flags, {}, "test").roles["summariser"]
    assert (summariser.max_output_tokens, (summariser.extra_body or {}).get("top_k")) == (
        16384,
        top_k,
    )
