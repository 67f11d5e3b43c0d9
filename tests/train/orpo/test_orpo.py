"""A tiny model that has been taught to add 3, which passes, as often as 2, which does not."""

import asyncio
import json
import math
import shutil
import signal
from collections import defaultdict
from contextlib import asynccontextmanager, chdir
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
import torch
from safetensors.torch import load_file
from trl import GRPOConfig, GRPOTrainer

from in_process import redraft
from redraft.commands.train.presets import training_settings
from redraft.wiring.training import train_or_follow
from redraft_core.base.errors import Failure, UsageError
from redraft_core.chat.messages import Message, ToolCall
from redraft_core.settings.presets import load_preset, merge
from redraft_core.store.checkpoint import INFO
from redraft_core.store.record import replay
from redraft_serving.source import CheckpointSource
from redraft_train.base_models import RANDOM_MODEL, load_tokenizer
from redraft_train.job import definition, read_job, saved_steps
from redraft_train.orpo.chat_tokens import ChatTokens, reading_tokenizer
from redraft_train.orpo.cpu_engine import CpuEngine
from redraft_train.orpo.episodes import Episodes
from redraft_train.orpo.policy import tokens_of
from redraft_train.orpo.tasks import tasks_for, tasks_of_step
from redraft_train.orpo.trainer import OrpoTrainer
from redraft_train.orpo_settings import OrpoSettings
from redraft_train.plan.estimate import make_plan
from redraft_train.ranks.launch import Ranks
from redraft_train.settings import SftSettings
from redraft_train.sft import fine_tune
from redraft_train.training import train
from research import QUESTION
from running import stand_in_server
from support import Script, calls, descendants, is_alive, start, wait_for, write_task
from tool_tasks import TOOLS, play, says, write_counter
from training import logged

SKILL = "Add three at once."
_THOUGHT = defaultdict(dict, assistant={"reasoning_content": "I will."})


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with chdir(home := tmp_path_factory.mktemp("orpo")):
        for name in "ab":
            write_counter(f"tasks/{name}", split="mining")
        Path("skills.jsonl").write_text(json.dumps({"env_id": "counter", "skills": [SKILL]}))
        agent = Script(*(r for n in (2, 3) for r in (calls(("add", {"amount": n})), says("Done."))))
        rows = [
            {
                "messages": [m.to_training() | _THOUGHT[m.role] for m in trajectory.messages[:-1]],
                "tools": [tool.to_openai() for tool in TOOLS],
            }
            for _, trajectory in asyncio.run(play("tasks", agent, concurrency=1))
        ]
        Path("data").mkdir()
        Path("data/train.jsonl").write_text("\n".join(map(json.dumps, rows)))
        values = load_preset("sft", "tiny") | {"epochs": 60, "batch_size": 2, "save_steps": 60}
        fine_tune(Path("data"), SftSettings(**values), Path("warm"))
    return home


def settings_of(home, **changes):
    values = load_preset("orpo", "tiny-orpo") | {"base_model": str(home / "warm"), "steps": 2}
    values["rollouts"] = {"calls_per_round": 2, "noise": 0.5, "temperature": 0.7}
    return merge(values, changes)


def reinforce(home, folder, tasks=None, **changes):
    settings = OrpoSettings.parse(settings_of(home, **changes))
    return train(
        tasks_for(tasks or [home / "tasks"], home / "skills.jsonl", settings), Path(folder)
    )


@pytest.fixture(scope="module")
def alone(home):
    reinforce(home, home / "alone", steps=3)
    return home / "alone"


def episodes(folder, step):
    cases = sorted(Path(folder).glob(f"episodes/step-{step}/*/cases/*/*/seed-*"))
    return [(json.loads((c / "result.json").read_text()), replay(c)[0]) for c in cases]


def assert_same_update(home, one, other):
    base, first, second = (
        torch.cat([t.flatten() for _, t in sorted(load_file(Path(f, "model.safetensors")).items())])
        for f in (home / "warm", one, other)
    )
    assert 0 <= (first - second).norm() < 0.01 * (first - base).norm()


def test_groups_mix_clean_and_noisy_episodes_and_none_sees_a_skill(alone):
    played = [each for step in (1, 2, 3) for each in episodes(alone, step)]
    faulty = [any(a.effect.fault for a in trajectory.actions) for _, trajectory in played]
    assert {n % 4 for n, is_faulty in enumerate(faulty) if is_faulty} == {3}
    assert not any(SKILL in str(trajectory.messages) for _, trajectory in played)
    scores = [result["rounds"][0]["grade"]["score"] / 100 for result, _ in played[:8]]
    (first, *_) = log = json.loads((alone / "training_log.json").read_text())
    assert 0 < first["reward"] == sum(scores) / 8 < 1
    assert first["reward_noisy"] == sum(scores[3::4]) / 2
    assert first["differing_groups"] == sum(len({*scores[n : n + 4]}) > 1 for n in (0, 4)) / 2
    tokens = [each for _, trajectory in played[:8] for each in tokens_of(trajectory)]
    assert first["sampled_tokens"] == sum(len(each.sampled) for each in tokens)
    assert first["kl"] == pytest.approx(0, abs=1e-7)
    assert log[-1]["kl"] > 0
    for entry in log:
        extra = entry["kl"] + entry["distillation_term"]
        assert entry["loss"] == pytest.approx(entry["policy_term"] + 0.01 * extra, abs=1e-6)
        assert 0 < entry["gate"] < 1
        assert entry["truncated_tokens"] == 0 <= entry["sampler_gap"] < 1e-4
    info = json.loads((alone / "redraft.json").read_text())
    assert info["trained_on"] == ["counter/mining"]
    assert info["template_kwargs"] == {"reasoning_effort": "low"}
    assert "Reflective Policy Optimization" in (alone / "README.md").read_text()
    report, _ = redraft("report", alone / "episodes/step-1", "--json")
    assert '"cases": 8' in report
    assert "not an evaluation" in report


@pytest.mark.slow
def test_the_reward_rises(home):
    one_call = {"calls_per_round": 1}
    reinforce(home, "out", steps=8, noisy_share=0, save_steps=8, rollouts=one_call)
    rewards = logged("out", "reward")
    assert sum(rewards[:2]) / 2 < 0.7 < sum(rewards[-3:]) / 3


def test_under_lora_the_reference_is_the_model_without_its_adapter(home):
    reinforce(home, "lora", lora_rank=8, learning_rate=3e-3)
    first, second = logged("lora", "kl")
    assert first < 1e-9 < second
    assert Path("lora/adapter/adapter_config.json").exists()


def test_loss_falls_on_the_sampled_ids_and_with_no_noise_or_skill_the_step_is_trls(
    home, monkeypatch
):
    from datasets import Dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer

    seen, really_play = [], Episodes.play
    monkeypatch.setattr(Episodes, "play", lambda *a: seen.append(really_play(*a)) or seen[-1])
    reinforce(home, "ours", noisy_share=0, distillation_weight=0, kl_weight=0.5)
    trained = [[t for t, bit in zip(p.completion, p.mask, strict=True) if bit] for p in seen[0]]
    recorded = [tokens_of(trajectory) for _, trajectory in episodes("ours", 1)]
    assert sorted(trained) == sorted([t for each in own for t in each.sampled] for own in recorded)
    assert all(0 in played.mask for played in seen[0])

    def roll_out(prompts, trainer):
        prompt, completion, mask, reward, *_ = zip(*seen[trainer.state.global_step], strict=True)
        ids = {"prompt_ids": prompt, "completion_ids": completion, "env_mask": mask}
        return {name: list(each) for name, each in (ids | {"r": reward}).items()} | {
            "logprobs": None
        }

    arguments = GRPOConfig(
        **{"max_steps": 2, "learning_rate": 1e-3, "lr_scheduler_type": "constant", "bf16": False},
        **{"num_generations": 4, "per_device_train_batch_size": 8, "loss_type": "grpo"},
        **{"beta": 0.5, "use_cpu": True, "logging_steps": 1, "save_strategy": "no"},
        use_bias_correction_kl=False,
        temperature=0.7,
        report_to="none",
    )
    monkeypatch.setenv("CI", "1")  # Or TRL would send telemetry.
    theirs = GRPOTrainer(
        AutoModelForCausalLM.from_pretrained(home / "warm"),
        lambda r, **_: r,
        arguments,
        Dataset.from_dict({"prompt": [""] * 4}),
        processing_class=AutoTokenizer.from_pretrained(home / "warm"),
        rollout_func=roll_out,
    )
    theirs.train()
    theirs.model.save_pretrained("theirs")
    for key in "loss", "grad_norm":
        found = [entry[key] for entry in theirs.state.log_history if key in entry]
        assert logged("ours", key) == pytest.approx(found, rel=1e-3, abs=1e-6)
    assert_same_update(home, "ours", "theirs")


def test_the_model_gets_no_mask_and_the_gradient_is_that_of_trls_padding(home, monkeypatch):
    compute, compared = OrpoTrainer._compute_loss, []

    def both_ways(trainer, model, inputs):
        # A skill's prompt and the plain one differ in length, and so do the completions.
        prompts, shown = (
            torch.stack([inputs[f"skill_{part}"][0], inputs[f"skill_{part}"][1] * later])
            for later in [torch.arange(inputs["skill_ids"].shape[1]) > 6]
            for part in ("ids", "mask")
        )
        kept = inputs["completion_ids"].shape[1]
        ids = torch.cat([prompts, inputs["completion_ids"]], 1)
        mask = torch.cat([shown, inputs["completion_mask"]], 1)
        mask[0, -3:] = 0
        hook = model.register_forward_pre_hook(lambda *a: given.append(a[2]), with_kwargs=True)
        given, gradients = [], []
        for kind in (OrpoTrainer, GRPOTrainer) * (not compared):
            logp = kind._get_per_token_logps_and_entropies(trainer, model, ids, mask, kept)[0]
            each = torch.autograd.grad((logp * torch.arange(kept)).sum(), [*model.parameters()])
            gradients.append(torch.cat([part.flatten() for part in each]))
        hook.remove()
        compared.append((["attention_mask" in each for each in given], gradients))
        return compute(trainer, model, inputs)

    monkeypatch.setattr(OrpoTrainer, "_compute_loss", both_ways)
    reinforce(home, "out", steps=1, kl_weight=0, rollouts={"calls_per_round": 1})
    masked, (ours, theirs) = compared[0]
    assert masked == [False, True]
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.slow
def test_a_token_weighs_by_its_truncated_ratio_to_the_sampler(home, monkeypatch, capsys):
    """The sampler here claims a quarter of each token's real probability."""
    read, plain = Episodes._read, {"steps": 1, "kl_weight": 0, "distillation_weight": 0}

    def doubting(*given):
        played = read(*given)
        return played._replace(sampler_logps=[p - math.log(4) for p in played.sampler_logps])

    monkeypatch.setattr(Episodes, "_read", doubting)
    for most in None, 2, 5:
        reinforce(home, str(most), max_sampler_ratio=most, **plain)
    norms = [logged(folder, "grad_norm")[0] for folder in ("None", "2", "5")]
    assert [norm / norms[0] for norm in norms] == pytest.approx([1, 2, 4], rel=1e-3)
    assert logged("None", "sampler_gap") == [pytest.approx(math.log(4), abs=1e-3)]
    assert logged("2", "truncated_tokens") + logged("5", "truncated_tokens") == [1, 0]
    assert "sampler_gap is 1.39" in capsys.readouterr().err


def test_a_task_that_matches_a_benchmark_is_left_out_and_a_begun_training_is_checked_again(
    home, capsys, monkeypatch
):
    write_counter("more/copied", split="mining", request=f"Please tell me. {QUESTION}")
    folders, quick = [home / "tasks", Path("more")], {"rollouts": {"max_output_tokens": 2}}
    reinforce(home, "early", folders, steps=1, **quick)
    assert "hle (not at hand)" in capsys.readouterr().err

    Path("hle.jsonl").write_text(json.dumps({"question": QUESTION, "answer": "1"}))
    monkeypatch.setenv("REDRAFT_BENCHMARK_DATA", "hle=hle.jsonl")
    found = training_settings("tiny-orpo", [], None, None).decontamination.model_dump()
    reinforce(home, "out", folders, steps=2, decontamination=found, **quick)
    assert "1 task of 3. more/copied matches hle" in capsys.readouterr().err
    assert {path.name for path in Path("out").glob("episodes/*/*")} == {"tasks"}
    job = read_job(Path("out"))
    assert (job.counts, job.decontamination["hle"]) == ({"tasks": 2}, "1 item")
    card = Path("out/README.md").read_text()
    assert "| Checked against hle | 1 item |" in card
    assert "Corrected, up to a ratio of 2 |" in card

    def resumed(**changes):
        settings = OrpoSettings.parse(settings_of(home, decontamination=found | changes))
        tasks = tasks_for(folders, home / "skills.jsonl", settings)
        return tasks.prepare(Path("early"), read_job(Path("early")))

    with pytest.raises(UsageError, match="has been training on more/copied"):
        resumed()
    assert resumed(allow_benchmarks="hle").counts == {"tasks": 3}


def test_an_episode_is_left_out_for_a_benchmarks_item_that_its_brief_does_not_show(home, capsys):
    write_counter("more/copied", split="mining", about=QUESTION)
    Path("hle.jsonl").write_text(json.dumps({"question": QUESTION, "answer": "1"}))
    given = {"steps": 1, "batch_size": 6, "group_size": 2, "noisy_share": 0.5}
    given["rollouts"] = {"max_output_tokens": 2, "data_root": home}
    given["decontamination"] = {"benchmark_data": "hle=hle.jsonl"}
    reinforce(home, "out", [home / "tasks", Path("more")], **given)
    assert read_job(Path("out")).parsed.decontamination.data_root == home
    assert "such as copied: it matches hle" in capsys.readouterr().err
    assert logged("out", "lost_episodes") == [2]


@pytest.mark.slow
def test_the_reward_can_be_the_share_of_checks_that_were_met(home):
    checks = "def check_some(before, after): return after['total'] > 0\n"
    checks += "def check_never(before, after): return False\n"
    write_counter("more/a", checks, split="mining")
    given = {"steps": 1, "batch_size": 2, "group_size": 2, "noisy_share": 0, "reward": "progress"}
    reinforce(home, "out", [Path("more")], **given)
    assert logged("out", "reward") in ([0.25], [0.5])  # The model may make no call in one of two.


def test_a_sampler_that_gives_no_finite_probabilities_stops_the_training(home, monkeypatch):
    step = CpuEngine.step

    def broken(own):
        return {key: each._replace(logps=[math.nan]) for key, each in step(own).items()}

    monkeypatch.setattr(CpuEngine, "step", broken)
    with pytest.raises(Failure, match=r"8 of 8 episodes were lost.*not finite"):
        reinforce(home, "out", steps=1, rollouts={"max_output_tokens": 1})


def test_no_more_episodes_run_at_once_than_the_job_says(home, monkeypatch):
    step, batches = CpuEngine.step, []
    monkeypatch.setattr(CpuEngine, "step", lambda own: batches.append(len(own._rows)) or step(own))
    planned = SimpleNamespace(share=None, concurrency=2)
    monkeypatch.setattr(
        "redraft_train.training.make_plan",
        lambda *given: msgspec.structs.replace(make_plan(*given), generation=planned),
    )
    plain = {"kl_weight": 0, "distillation_weight": 0, "rollouts": {"max_output_tokens": 4}}
    reinforce(home, "out", steps=1, **plain)
    assert read_job(Path("out")).parsed.rollouts.concurrency == 2
    assert 0 < max(batches) <= 2


def test_a_job_from_before_the_correction_goes_on_without_it(home, alone):
    job = read_job(alone)
    tasks = tasks_for([home / "tasks"], home / "skills.jsonl", job.parsed)
    assert tasks.resuming(job).settings.max_sampler_ratio == 2
    del job.settings["max_sampler_ratio"]
    unset = replace(tasks, settings=OrpoSettings.parse(job.settings))
    assert definition(unset.resuming(job).settings, job.data_checksum) == job.definition
    assert job.definition["max_sampler_ratio"] is None


def kill_during_step_2(process):
    wait_for(lambda: process.poll() is not None or any(Path("two").glob("*/step-2/*/cases")))
    assert process.poll() is None, process.communicate()[1]
    processes = descendants(process)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_for(lambda: not any(map(is_alive, processes)))
    assert max(saved_steps(Path("two"))) < 3


@pytest.mark.slow
@pytest.mark.parametrize(("zero_stage", "is_killed"), [(0, False), (3, True)])
def test_two_ranks_give_the_update_of_one(home, alone, zero_stage, is_killed):
    changes = {"zero_stage": zero_stage, "micro_batch_size": 1, "activation_checkpointing": True}
    Path("two.yaml").write_text(json.dumps(settings_of(home, steps=3, **changes)))
    command = "train", "orpo", "two.yaml", "--train-tasks", home / "tasks", "--gpus", 2
    command += "--skills", home / "skills.jsonl", "--save-path", "two"
    if is_killed:
        kill_during_step_2(start(*command))
    process = start(*command)  # Its ranks write to the real stderr.
    said = process.communicate()[1]
    assert (process.returncode, "Resuming from checkpoint-" in said) == (0, is_killed), said
    for key in "reward", "sampled_tokens", "loss", "grad_norm", "gate":
        assert logged("two", key) == pytest.approx(logged(alone, key), rel=2e-3, abs=1e-5)
    assert_same_update(home, alone, "two")
    assert "different experiment" in redraft(*command, "--set", "gate_sharpness=0", status=2)[1]
    redraft(*command, "--set", "rollouts.accept_at=50")  # Tool tasks do not read it.
    assert "noise_seed" in redraft(*command, "--set", "rollouts.noise_seed=9", status=2)[1]


def test_lost_episodes_are_no_reward_and_too_many_stop_the_training(home, monkeypatch):
    read = Episodes._read

    def losing(self, task, case, chat):
        if (task.info.id, case.seed) in lost:
            failed = msgspec.structs.replace(case.result(), status="failed", ending="sandbox: gone")
            case = SimpleNamespace(folder=case.folder, seed=case.seed, result=lambda: failed)
        return read(self, task, case, chat)

    monkeypatch.setattr(Episodes, "_read", losing)
    lost = {("a", 0), ("b", 1)}
    with pytest.raises(Failure, match=r"2 of 8 episodes were lost, such as .: sandbox: gone"):
        reinforce(home, "out", steps=1)
    lost = {("a", 0)}
    Path("out/episodes/step-9.old").mkdir()
    reinforce(home, "out", steps=1)
    scores = [result["rounds"][0]["grade"]["score"] for result, _ in episodes("out", 1)[1:]]
    assert logged("out", "reward") == [pytest.approx(sum(scores) / 700)]
    assert logged("out", "policy_term") == [pytest.approx(0, abs=1e-6)]
    assert math.isfinite(logged("out", "grad_norm")[0])


def test_a_training_saves_its_step_at_the_spending_cap_and_a_higher_one_resumes(home, endpoint):
    user = {"model": "u", "base_url": endpoint.url, "input_price": 1e5, "output_price": 1e5}

    def capped(cap):
        rollouts = {"user_noise": "vague", "roles": {"user": user}, "spending_cap": cap}
        reinforce(home, "out", rollouts=rollouts)

    for _ in range(2):
        with pytest.raises(Failure, match="higher --spending-cap"):
            capped(1)
        assert (list(saved_steps(Path("out"))), episodes("out", 2)) == ([1], [])
    capped(1000)
    assert len(logged("out", "reward")) == 2


def test_a_checkpoint_plays_the_user_and_is_served_for_the_whole_training(
    home, endpoint, monkeypatch
):
    starts = []

    @asynccontextmanager
    async def serve(model, settings, log):
        starts.append(model.name)
        origin = CheckpointSource(model, settings, None).origin
        listed = {"id": model.name, "redraft": msgspec.to_builtins(origin)}
        endpoint.get = lambda path: (200, {"data": [listed]})
        yield stand_in_server(endpoint.url)

    monkeypatch.setattr("redraft_serving.source.serve", serve)
    shutil.copytree(home / "warm", "warm")
    rollouts = {"user_noise": "vague", "roles": {"user": {"checkpoint": "warm"}}}
    settings = OrpoSettings.parse(settings_of(home, rollouts=rollouts))
    tasks = tasks_for([home / "tasks"], home / "skills.jsonl", settings)
    train_or_follow(tasks, Path("out"), Ranks())
    assert (starts, len(logged("out", "reward"))) == (["warm"], 2)
    assert {body["model"] for body in endpoint.bodies[1:]} == {"warm"}

    unread = OrpoSettings.parse(settings_of(home, rollouts=rollouts | {"accept_at": 50}))
    assert train_or_follow(
        tasks_for([home / "tasks"], home / "skills.jsonl", unread), Path("out"), Ranks()
    )

    Path("out", INFO).unlink()  # As if it had been stopped.
    shutil.copy("out/model.safetensors", "warm")
    with pytest.raises(UsageError, match=r"user.*weights"):
        train_or_follow(tasks, Path("out"), Ranks())
    assert starts == ["warm"]


def test_tasks_of_other_families_are_played_over_rounds_beside_tool_tasks(home):
    write_task(Path("tables/t"))
    rollouts = {"rounds": 2, "calls_per_round": 1, "max_output_tokens": 8}
    info = reinforce(home, "out", [home / "tasks/a", Path("tables")], steps=1, rollouts=rollouts)
    assert info.trained_on == ("counter/mining", "made")
    assert [len(result["rounds"]) for result, _ in episodes("out", 1)] == [1] * 4 + [2] * 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch_size": 12}, "needs 3 tasks"),
        ({"batch_size": 6}, "multiple of group_size"),
        ({"noisy_share": 0.1}, "rounds to no episode"),
        ({"steps": 10**7}, "over 10,000,000 episodes"),
        ({"template_kwargs": {"enable_thinkng": False}}, "Did you mean 'enable_thinking'"),
        ({"rollouts": {"noise": 0}}, "noisy_share needs"),
        ({"rollouts": {"compact_at": 9}}, "one growing context"),
        ({"rollouts": {"skills": "x"}}, "No episode sees a skill"),
        ({"rollouts": {"split": "all"}}, "is in the split `evaluation`"),
    ],
)
def test_what_cannot_work_is_refused_before_training(home, changes, message):
    write_counter(shutil.copytree(home / "tasks", Path("tasks")) / "held-out")
    with pytest.raises(UsageError, match=message):
        reinforce(home, "out", [Path("tasks")], **changes)
    assert not Path("out").exists()


def test_a_task_that_can_never_be_played_does_not_stop_the_training(home):
    write_counter("long/a", split="mining", request="Count to 3. " * 400)
    reinforce(home, "out", [home / "tasks/a", Path("long")], steps=1, max_length=700)
    assert logged("out", "lost_episodes") == [4]


def test_plain_grpo_keeps_the_servers_and_drops_the_noise(home):
    values = settings_of(home, noisy_share=0, rollouts={"mcp": "todo.yaml"})
    (played,) = tasks_for([home / "tasks"], None, OrpoSettings(**values)).tracks.values()
    assert (played.mcp, played.noise) == ((Path("todo.yaml"),), 0)


@pytest.mark.parametrize(
    ("arguments", "read"),
    [('{"amount": "3"}', [{"amount": "3"}]), ("[" * 2000, []), ('"\\ud83d"', [])],
)
def test_a_call_in_json_is_read_as_a_server_would_and_an_odd_one_is_text(arguments, read):
    from trl.chat_template_utils import qwen3_template

    tokenizer = reading_tokenizer(RANDOM_MODEL, True)
    assert not load_tokenizer(RANDOM_MODEL).response_template
    tokenizer.response_template = qwen3_template
    chat = ChatTokens(tokenizer, {}, [tokenizer.eos_token_id])
    said = f'<tool_call>\n{{"name": "add", "arguments": {arguments}}}\n</tool_call><|im_end|>'
    prompt, sampled = map(tokenizer.encode, ("<|im_start|>assistant\n", said))
    assert [call.parsed() for call in chat.read(prompt, sampled, TOOLS).tool_calls] == read


def test_each_pass_takes_a_task_at_most_once_in_its_own_order():
    settings = OrpoSettings(base_model="m", batch_size=24)
    passes = [
        [task for step in steps for task in tasks_of_step(range(10), step, settings)]
        for steps in (range(3), range(3, 6))
    ]
    assert [len(set(each)) for each in passes] == [9, 9]
    assert passes[0] != passes[1]


@pytest.mark.parametrize(
    "follows", [Message("tool", "Résumé", tool_call_id="c"), Message("user", "?")]
)
def test_a_bridge_continues_a_reply_as_the_template_would_and_closes_one_that_was_cut(follows):
    tokenizer = reading_tokenizer(RANDOM_MODEL, True)
    chat, end = ChatTokens(tokenizer, {}, [tokenizer.eos_token_id]), tokenizer.eos_token
    call = (ToolCall("c", "run", json.dumps({"code": end})),) * (follows.role == "tool")
    messages = [Message("system", "S"), Message("user", "U"), Message("assistant", end, "T", call)]
    whole = tokenizer.decode(chat.opening([*messages, follows], TOOLS))
    bridge = tokenizer.decode(chat.bridge([*messages, follows], TOOLS, tokenizer.eos_token_id))
    assert whole.endswith(end + bridge)
    assert bridge.startswith("\n<|im_start|>user")
    assert tokenizer.decode(chat.bridge([*messages, follows], TOOLS, 7)) == end + bridge
