"""One tick from start to finish: take the lock, observe, plan, apply, remember."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass

from symphony_tick.codex import policy
from symphony_tick.errors import Fault, UsageFault, as_fault
from symphony_tick.registry import ledger, locks, stored, ticks
from symphony_tick.registry.cache import Cache
from symphony_tick.registry.files import make_private_folder, set_aside, write_atomically
from symphony_tick.registry.layout import Layout
from symphony_tick.registry.ticks import Ticks
from symphony_tick.text import span
from symphony_tick.tick import tidy
from symphony_tick.tick.actions import Do
from symphony_tick.tick.observe import Observer
from symphony_tick.tick.remember import remember
from symphony_tick.tick.result import Result, standing_faults
from symphony_tick.workflow.load import (
    Workflow,
    load_workflow,
    parse_workflow,
    read_variables,
    read_workflow,
)

_MOST_PASSES = 50
_STUCK_AFTER_S = 600


@dataclass(frozen=True)
class Mode:
    is_outside: bool = True
    """Run by a scheduler or a person, and not by a worker or by `--wait`."""
    is_heard: bool = False
    """A fault that it prints reaches the person, so that later ticks need not repeat it."""
    hands_over: bool = True
    bar: str | None = None
    interruptible: Callable[[], AbstractContextManager[None]] = nullcontext
    """Wraps each wait for the tracker, during which the tick may safely be abandoned."""


def dry_run(layout: Layout) -> Result:
    """The same observing and planning, with no lock and no write."""
    result = Result(dry_run=True)
    try:
        _observe_and_plan(layout, ticks.read(layout), Mode(), result)
    except (Fault, OSError) as error:
        result.faults.append(as_fault(error))
    return result


def tick(layout: Layout, mode: Mode) -> Result:
    """Even a tick that cannot begin has a result."""
    try:
        if not layout.state.exists():
            read_workflow(layout.workflow)  # A mistyped path must leave no state folder behind.
        make_private_folder(layout.state)
        return _tick_while_wanted(layout, mode)
    except (Fault, OSError) as error:
        return Result(faults=[as_fault(error)])


def _tick_while_wanted(layout: Layout, mode: Mode) -> Result:
    from filelock import FileLock, Timeout

    lock = FileLock(layout.tick_lock, timeout=0, fallback_to_soft=False)
    result, is_marked = Result(overlapped=True), False
    for _ in range(_MOST_PASSES):
        try:
            with lock:
                layout.tick_again.unlink(missing_ok=True)
                result = result.followed_by(_locked_tick(layout, mode, is_first=result.overlapped))
        except Timeout:
            if is_marked or not result.overlapped:
                return _unless_stuck(layout) if result.overlapped else result
            # The holder may have looked for the mark just before this, hence the second try.
            layout.tick_again.touch()
            is_marked = True
            continue
        if not layout.tick_again.exists():
            break
    return result


def _unless_stuck(layout: Layout) -> Result:
    """An overlap is routine, but a tick that was suspended would block all others in silence."""
    overdue_s = locks.silence(layout.tick_began) - _STUCK_AFTER_S
    if overdue_s < 0:
        return Result(overlapped=True)
    message = (
        f"A tick has held {layout.tick_lock} for {span(overdue_s + _STUCK_AFTER_S)},"
        " so no other can run."
        " Find it with `fuser` on that file, and end it."
    )
    return Result(faults=[Fault("tick_stuck", message)], was_reported=overdue_s % 3600 > 120)


def _locked_tick(layout: Layout, mode: Mode, *, is_first: bool) -> Result:
    result, memory, now = Result(), ticks.read(layout), time.time()
    with suppress(OSError):
        locks.beat(layout.tick_began)
    memory.first_at = memory.first_at or now
    if mode.is_outside and is_first:
        memory.outside = [*memory.outside, now][-2:]
    seen = _observe_and_plan(layout, memory, mode, result)
    if seen:
        if result.actions or result.moved:
            _apply(seen, mode, result)
        try:
            _keep_house(seen, result)
        except OSError as error:
            result.faults.append(as_fault(error))
    remember(layout, memory, result, seen.workflow if seen else None, now, is_heard=mode.is_heard)
    layout.tick_began.unlink(missing_ok=True)
    return result


def _observe_and_plan(layout: Layout, memory: Ticks, mode: Mode, result: Result) -> Observer | None:
    if not (workflow := _workflow_or_last_good(layout, result)):
        return None
    settings, now = workflow.settings, time.time()
    seen = Observer(layout, workflow, Cache(layout.cache, read_only=result.dry_run), memory, now)
    seen.read_registry()
    if fault := _shard_in_env_file(layout, workflow):
        result.faults.append(fault)
        return None
    if memory.shard not in (None, str(layout.shard)) and seen.world.tracked:
        result.faults.append(_wrong_shard(layout, memory))
        return None
    memory.shard, memory.slots = str(layout.shard), settings.agent.max_concurrent_agents
    result.faults += filter(None, [tidy.low_disk(layout, settings)])
    seen.world.bar = f"nothing starts: {result.faults[0]}" if result.faults else mode.bar
    if not result.dry_run:
        _set_aside_damaged(seen, result)
    result.faults += seen.bad_records.values()
    with mode.interruptible():
        plan = seen.read_tracker(list_anyway=result.dry_run)
    result.take_plan(plan, seen.world)
    result.faults += [*seen.faults, *standing_faults(seen.world, settings, now)]
    result.poll_s = settings.polling.interval_ms / 1000
    if result.dry_run:
        result.notes += workflow.unknown_keys
        if not all(
            map(policy.is_sandboxed, (settings.codex, *(each.codex for each in settings.routes)))
        ):
            result.notes.append(
                "The agent runs with danger-full-access: no sandbox of Codex's confines it."
            )
    return seen


def _workflow_or_last_good(layout: Layout, result: Result) -> Workflow | None:
    """With the last good copy, running work is still reconciled."""
    try:
        return load_workflow(layout.workflow, layout.env_file)
    except (UsageFault, OSError) as error:
        result.faults.append(as_fault(error))
    with suppress(UsageFault, OSError):
        source, variables = (
            read_workflow(layout.last_good_workflow),
            read_variables(layout.env_file),
        )
        return parse_workflow(source, layout.workflow, variables, layout.env_file)
    return None


def _shard_in_env_file(layout: Layout, workflow: Workflow) -> UsageFault | None:
    """If that were ignored, this machine would take every shard's issues."""
    wanted = workflow.environment.variables.get("SYMPHONY_SHARD")
    if wanted in (None, "", "0/1", os.environ.get("SYMPHONY_SHARD")) or layout.shard.total > 1:
        return None
    message = f"{layout.env_file}: SYMPHONY_SHARD is not read from here. Pass --shard {wanted}."
    return UsageFault("invalid_shard", message)


def _wrong_shard(layout: Layout, memory: Ticks) -> UsageFault:
    return UsageFault(
        "shard_changed",
        f"{layout.state} holds unfinished work of shard {memory.shard},"
        f" so it cannot be shard {layout.shard}.\n"
        "Stop all shards, run `symphony-tick checkpoint save FILE` on each, then on each new one"
        " `symphony-tick checkpoint restore --shard I/N FILE...` with all the files.",
    )


def _set_aside_damaged(seen: Observer, result: Result) -> None:
    damaged = [
        path for path, fault in seen.bad_records.items() if isinstance(fault, stored.Damaged)
    ]
    try:
        stored.read(ledger.Ledger, seen.layout.ledger)
    except stored.Damaged:
        damaged.append(seen.layout.ledger)
    for path in damaged:
        seen.bad_records.pop(path, None)
        message = (
            f"{path} was damaged, and is set aside as {set_aside(path).name}."
            " No workspace was touched."
        )
        result.faults.append(Fault("damaged_file", message))


def _apply(seen: Observer, mode: Mode, result: Result) -> None:
    from symphony_tick.tick.apply import Applier

    applier = Applier(seen, hands_over=mode.hands_over)
    applier.apply(result.actions, result.moved)
    result.actions, result.skipped = applier.done, [*result.skipped, *applier.skipped]
    result.busy += [
        each.record for each in applier.done if each.outcome or each.do in (Do.START, Do.RESUME)
    ]
    with mode.interruptible():
        applier.write_to_tracker()
    result.faults += applier.faults


def _keep_house(seen: Observer, result: Result) -> None:
    layout, source = seen.layout, seen.workflow.source.encode()
    seen.save_watches()
    if not layout.last_good_workflow.exists() or layout.last_good_workflow.read_bytes() != source:
        write_atomically(layout.last_good_workflow, source)
    hosts = {each.record.host for each in seen.world.tracked.values() if each.record.workspace}
    # No run would ever lift the hold of a host that was taken out of the workflow.
    for host in seen.world.ledger.host_holds.keys() - hosts - {*seen.settings.worker.ssh_hosts}:
        with ledger.editing(layout) as shared:
            shared.host_holds.pop(host, None)
    if abs(seen.now - seen.memory.tidied_at) > tidy.TIDY_EVERY_S:
        seen.memory.tidied_at = seen.now
        tidy.expire(layout, seen.settings, seen.now)
