"""What a sweep would take, without running it."""

from collections.abc import Iterator, Sequence

from lacuna.common.errors import InputError
from orchestrator.planning import estimates
from orchestrator.planning.hardware import Node, Placement, size, this_machine
from orchestrator.planning.placement import at_once, place, too_large
from orchestrator.planning.planner import Plan
from orchestrator.planning.sweep_testbed import SweepTestbed
from orchestrator.ray_tune.startup import ray_cluster


def dry_run(plan: Plan, address: str | None) -> list[str]:
    if not address:
        return list(_describe(plan, [this_machine()], "this machine", strict=False))
    with ray_cluster(address) as cluster:
        return list(_describe(plan, cluster.nodes(), cluster.where, strict=True))


def _describe(plan: Plan, nodes: Sequence[Node], where: str, *, strict: bool) -> Iterator[str]:
    """Without `strict`, a layout that these machines cannot hold may be meant for others."""
    counts = {bed.label: plan.trials_on(bed) for bed in plan.beds}
    more = ", and then each validation front's" * plan.validates
    yield f"{plan.manifest.name}: {sum(counts.values())} trials{more}"
    for bed in plan.beds:
        try:
            placement = place(bed, nodes, plan.source, where)
            problem = too_large(bed, placement, nodes)
        except InputError as error:
            if strict:
                raise
            placement, problem = Placement(bed.use.layout, bed.use.gpus or 0), str(error)
        running = at_once(bed, placement, nodes)
        yield f"  {bed.label}: {counts[bed.label]} trials, {running} at a time; {placement}"
        need = estimates.memory(bed, placement)
        on_card = f"{size(need.gpu_memory)} on the card and " if placement.gpus else ""
        yield f"    memory: about {on_card}{size(need.main)} of main memory for each rank"
        yield f"    disk: about {', '.join(_disk(plan, bed, counts[bed.label]))}"
        if problem:
            yield f"    but: {problem}"


def _disk(plan: Plan, bed: SweepTestbed, trials: int) -> Iterator[str]:
    yield f"{size(trials * estimates.record_size(bed))} of results"
    one = estimates.weights_size(bed)
    if plan.sweep.keep_weights == "all":
        yield f"{size(trials * one)} of weights"
    if plan.sweep.keep_weights == "front":
        yield f"{size(one)} of weights for each trial that is running or on a front"
    if minutes := plan.sweep.checkpoint_minutes:
        yield f"{size(estimates.checkpoint_size(bed))} while a trial runs past {minutes:g} minutes"
