"""The research tracks from the command line, with invented rows in the real formats."""

import io
import json
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pytest

from in_process import redraft
from research import GOLD, QUESTION, encrypted, finishing
from support import ROOT, MockEndpoint, calling, completion, write_task

EXAMPLE = ROOT / "examples" / "research"
GAIA_IDS = (files("redraft_tasks.families.research") / "gaia_ids.txt").read_text().splitlines()[1:]
AREX_NAMES = "BrowseComp", "HLE", "GAIA-2023-validation-text-103", "DeepSearch-QA"


def parquet(**columns):
    file = io.BytesIO()
    pd.DataFrame(columns).to_parquet(file)
    return file.getvalue()


@pytest.fixture
def hub(web, monkeypatch):
    secret = ",".join(encrypted(text, "c4n4ry") for text in (QUESTION, GOLD))
    published = {
        "browse_comp_test_set.csv": f"problem,answer,problem_topic,canary\n{secret},Art,c4n4ry\n",
        "DSQA-full.csv": f'problem,answer,answer_type\n{QUESTION},"{GOLD}, b",Set Answer\n',
        "test-00000-of-00001.parquet": parquet(
            id=["a1", "a2"], question=[QUESTION] * 2, image=["", "data:"], answer=[GOLD] * 2
        ),
        "metadata.parquet": parquet(
            task_id=[*GAIA_IDS, "other"], Question=QUESTION, file_name="", **{"Final answer": "7"}
        ),
    }
    web.files = published
    published["models"] = "{}"  # It is also the judge.
    web.get = lambda path: (200, published[path.rpartition("/")[2]], {"X-Repo-Commit": "abc"})
    monkeypatch.setenv("HF_ENDPOINT", web.address)
    return web


def judging(body):
    if "Excessive Answers" in str(body):
        return completion(
            '{"Correctness Details": {"a": true, "b": false}, "excessive answers": []}'
        )
    return completion(f"correct: {'yes' if body['model'] == 'kind' else 'no'}")


def test_all_four_from_the_download_to_a_regrade_with_arexs_names(hub, endpoint):
    redraft("download", "BrowseComp", "--source", f"{hub.address}/browse_comp_test_set.csv")
    out, err = redraft("download", *AREX_NAMES[1:], "--json", env={"HF_TOKEN": "hf_0123"})
    assert [each["questions"] for each in json.loads(out).values()] == [1, 103, 1]
    assert "hle has 1 question, and should have 2158" in err
    assert hub.gets[1][0] == "/datasets/cais/hle/resolve/main/data/test-00000-of-00001.parquet"
    assert [headers["Authorization"] for _, headers in hub.gets[:2]] == [None, "Bearer hf_0123"]
    assert not any(GOLD in path.read_text() for path in Path("data/browsecomp").iterdir())
    assert redraft("download", "--list")[0].count(" here ") == 4

    endpoint.respond = lambda body: finishing("seven", 96)
    hub.respond = judging
    Path(".env").write_text(
        f"AREX_MODEL_NAME=agent\nAREX_BASE_URL={endpoint.url}\nMODEL_API_KEY=agent-key\n"
        f"AREX_JUDGE_MODEL=kind\nAREX_JUDGE_BASE_URL={hub.url}\nJUDGE_API_KEY=judge-key\n"
        f"SERPER_API_KEY=unused\nSERPER_API_URL={hub.address}\nAREX_TOKENIZER_PATH=x\n"
    )
    flags = "--num-tasks", 1, "--shuffle", "--mode", "refine_summary", "--tokenizer-path", "x"
    out, _ = redraft("eval", *AREX_NAMES, *flags, "--save-path", "run", "--json")
    assert {result["track"]: result["research"] for result in json.loads(out)["results"]} == {
        "browsecomp": {"accuracy": 100},
        "deepsearchqa": pytest.approx(
            {"f1": 200 / 3, "precision": 100, "recall": 50, "fully_correct": 0}
        ),
        "gaia": {"exact_match": 0, "judged": 100},
        "hle": {
            "accuracy": 100,
            "calibration_error": pytest.approx(4),
            "official_calibration_error": None,
        },
    }
    assert [("code_interpreter" in str(body)) for body in endpoint.bodies[1::2]] == [0, 1, 0, 0]
    assert QUESTION in str(endpoint.bodies[1])
    assert {headers["Authorization"] for headers in endpoint.headers} == {"Bearer agent-key"}
    assert {headers["Authorization"] for headers in hub.headers} == {"Bearer judge-key"}
    assert Path("run/browsecomp/PRIVATE.txt").exists()
    assert Path("run/browsecomp").stat().st_mode & 0o777 == 0o700
    assert QUESTION not in out

    asked = len(endpoint.bodies)
    printed, _ = redraft("regrade", "run", "--judge-model", "harsh")
    assert ("agent: accuracy 0.0." in printed, "judge harsh" in printed) == (True, True)
    assert len(endpoint.bodies) == asked
    assert (
        "roles.judge.model was 'harsh'"
        in redraft("eval", *AREX_NAMES, *flags, "--save-path", "run", status=2)[1]
    )


def test_a_bad_download_never_replaces_a_good_one(hub):
    redraft("download", "deepsearchqa")
    good = Path("data/deepsearchqa/DSQA-full.csv").read_text()
    hub.files["DSQA-full.csv"] = "<html>Sign in</html>"
    redraft("download", "deepsearchqa")
    assert "needs a header" in redraft("download", "deepsearchqa", "--force", status=2)[1]
    hub.get = lambda path: (200, good, {"Content-Length": "99999"})
    redraft("download", "deepsearchqa", "--revision", "v2", status=1)
    assert Path("data/deepsearchqa/DSQA-full.csv").read_text() == good
    Path("data/deepsearchqa/DSQA-full.csv").write_text(good + "a,b,c")
    assert "has changed" in redraft("eval", "deepsearchqa", status=2)[1]
    hub.get = lambda path: (401, "gated")
    assert "set HF_TOKEN" in redraft("download", "gaia", status=2)[1]


def test_the_token_does_not_follow_a_redirect_to_another_host(hub):
    with MockEndpoint() as storage:
        storage.get, hub.get = hub.get, lambda path: (302, "", {"Location": storage.address + path})
        redraft("download", "gaia", env={"HF_TOKEN": "hf_0123"})
        assert storage.gets[0][1]["Authorization"] is None


def test_the_shipped_example_and_a_question_without_an_answer(endpoint):
    def agent(body):
        messages = body["messages"]
        if len(messages) == 2:
            return calling(("search", {"query": ["Brackenhythe arms"]}))
        bird = "heron" if "silver heron" in messages[-1]["content"] else "none"
        return finishing(bird, 99, evidences=[{"evidence": "On its arms.", "url": "corpus://x"}])

    endpoint.respond = agent
    out, _ = redraft(
        *("eval", "questions", "--data-path", EXAMPLE / "questions.csv"),
        *("--corpus", EXAMPLE / "corpus", "--profile", "default"),
        *("--model", "m", "--base-url", endpoint.url),
    )
    assert "Question open: heron (confidence: 99)\n  - On its arms. | corpus://x (never seen" in out
    assert "exact match 33.3" in out
    assert set(endpoint.bodies[-1]) == {"model", "messages", "tools", "stream", "stream_options"}


def test_dry_run_shows_the_profile_without_any_data():
    shown = json.loads(redraft("eval", "hle", "--dry-run", "--extra-body", '{"top_k": null}')[0])
    budgets = "rounds", "calls_per_round", "max_calls", "accept_at", "plausible_at", "compact_at"
    assert [shown[key] for key in budgets] == [[10], 300, 1500, 95, 90, 128_000]
    assert (shown["extra_body"]["top_k"], shown["extra_body"]["presence_penalty"]) == (None, 1.5)


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["hle"], "redraft download hle"),
        (["questions"], "--data-path"),
        (["hle", "--data-path", "q.csv"], "needs a judge"),
        (["gaia", "--data-path", "q.csv", "--judge-model", "j"], "needs both"),
        (["gaia", "--data-path", "q.csv"], "nothing to search"),
        (["gaia", "--data-path", "q.csv", "--corpus", "absent"], "is no folder with"),
        (["gaia", "--data-path", "q.csv", "--prompt-file", "q.csv"], "must hold {question}"),
        (["gaia", "--extra", "--judge-mode"], "no counterpart"),
    ],
)
def test_a_mistake_gets_one_message_before_any_request(endpoint, flags, told):
    Path("q.csv").write_text("question,answer\na,b")
    assert told in redraft("eval", *flags, "--model", "m", "--base-url", endpoint.url, status=2)[1]
    assert endpoint.bodies == []


def test_a_folder_is_regraded_beside_a_track_with_its_own_data(endpoint):
    write_task(Path("task"))
    Path("q.csv").write_text("question,answer\nOne?,a\n")
    endpoint.respond = lambda body: finishing("a", 99) if "One?" in str(body) else completion()
    data = "--data-path", "q.csv", "--corpus", EXAMPLE / "corpus", "--max-calls", 1
    reach = "--model", "m", "--base-url", endpoint.url, "--save-path", "run"
    redraft("eval", "questions", "task", *data, *reach)
    results = json.loads(redraft("regrade", "run", "--json")[0])["results"]
    assert {each["track"]: each["score"] for each in results} == {"questions": 100, "task": 0}


def test_regrading_changes_only_grades_however_a_case_was_left(endpoint, web):
    Path("q.csv").write_text("question,answer\nOne?,a\nTwo?,a\nThree?,a\n")
    command = ("eval", "questions", "--data-path", "q.csv", "--corpus", EXAMPLE / "corpus")
    command += (
        "--model",
        "m",
        "--base-url",
        endpoint.url,
        "--concurrency",
        1,
        "--save-path",
        "run",
    )
    endpoint.play(completion(), finishing("a", 50), finishing("a", 50))
    redraft(*command, "--rounds", 1, "--n", 2)
    # One extension fails, one is cut off, and the third question never starts.
    endpoint.play(completion(), (400, "no"), (429, "insufficient_quota"))
    redraft(*command, "--rounds", 2, status=2)
    web.respond, judged = judging, []
    for judge, score in (("kind", 100), ("harsh", 0)):
        flags = "--judge-model", judge, "--judge-base-url", web.url, "--json"
        (result,) = json.loads(redraft("regrade", "run", *flags, status=1)[0])["results"]
        assert (result["score"], result["failed"], result["unfinished"]) == (score, 1, 1)
        judged.append(result["spending"]["usage"]["judge"])
    assert judged[0] == judged[1] is not None
    Path("fixed.csv").write_text("question,answer\nOne?,b\nTwo?,a\nThree?,a\n")
    redraft("regrade", "run", "--data-path", "fixed.csv", status=1)
    assert "<reference>b<" in str(web.bodies[-2:])
