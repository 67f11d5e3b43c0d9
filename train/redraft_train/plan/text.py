"""A plan, for people."""

from redraft_core.base.console import counted
from redraft_train.plan.estimate import Plan
from redraft_train.plan.needs import Parts

_LABELS = {
    "communication": "communication buffers",
    "activations": "kept activations",
    "cast_weights": "bf16 copies of weights",
    "layer": "one layer's backward pass",
    "exchange": "exchanged heads",
    "embedding": "the embedding table",
    "loss": "the loss",
    "reference": "the reference model",
    "generation": "vLLM, during episodes",
    "update": "the optimizer's update",
    "resuming": "a step read on resuming",
    "steps": "saved steps",
}


def describe(plan: Plan) -> str:
    hardware = plan.hardware
    rank, ranks = "GPU", f"{hardware.gpus} x {hardware.gpu_name or 'GPU'}"
    if hardware.on_cpu:
        rank, ranks = "process", f"{hardware.gpus} x CPU process in float32"
    ranks += f" on each of {hardware.nodes} nodes" if hardware.nodes > 1 else ""
    degree = plan.context_parallel
    shared = f", each shared by {degree} (context_parallel)" if degree > 1 else ""
    gpu = plan.memory_per_gpu_gib, hardware.gpu_memory_gib, plan.memory_parts_gib
    host = plan.host_memory_gib, hardware.host_memory_gib, plan.host_parts_gib
    work = f"Steps: {plan.steps:,}. Epochs: {plan.epochs:g}, each of "
    work += f"{counted(plan.sequences, 'sequence')} and {plan.tokens:,} tokens"
    if plan.gpu_hours is not None:
        work += f". In all, {plan.gpu_hours:,.1f} GPU hours, {plan.hours:,.1f} hours on the clock"
    lines = [
        f"{plan.base_model}: {plan.parameters:,} parameters, {plan.trained_parameters:,} trained",
        f"{ranks}, sequences of up to {plan.length:,} tokens{shared}",
        "",
        *_section(f"Memory per {rank}", *gpu),
        *_section("Host memory per node", *host),
        *_section("Disk", plan.disk_gib, hardware.disk_gib, plan.disk_parts_gib),
        "",
        f"{work}.",
        *plan.notes,
        "",
        *_verdict(plan),
        *(f"Training will not start like this: {refusal}" for refusal in plan.refusals),
    ]
    return "\n".join(lines)


def _section(title: str, total: float, available: float | None, parts: Parts) -> list[str]:
    heading = f"{title:<28}{total:>9,.1f} GiB" + (f" of {available:,.1f}" if available else "")
    shown = {_LABELS.get(part, part): size for part, size in parts.items() if size >= 0.05}
    rows = [f"  {label:<26}{size:>9,.1f}" for label, size in shown.items()]
    return [heading, *rows] if len(parts) > 1 else [heading]


def _verdict(plan: Plan) -> list[str]:
    longest = "No max_length fits with these settings."
    if plan.longest_max_length:
        longest = (
            f"The longest max_length that fits is {plan.longest_max_length:,}, with no margin."
        )
    if plan.fits:
        return [f"{'There is room for it' if plan.refusals else 'It fits'}. {longest}"]
    return [
        f"It does not fit: too little {' and '.join(plan.short_of)}. {longest}",
        "Any one of these is enough:",
        *(f"  {offer}" for offer in plan.advice),
    ]
