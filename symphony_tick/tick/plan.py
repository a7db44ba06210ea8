"""The tick's decisions (spec §7, §8): settings, world and time in, a plan out, and no I/O."""

from dataclasses import dataclass, replace

from symphony_tick.issue import Issue, normal
from symphony_tick.registry.inbox import Kind, Message
from symphony_tick.registry.record import UNTIL_A_PERSON_ACTS, WAITING, Ending, Record, Seen, Status
from symphony_tick.rules import advice, brakes, eligibility, lifecycle
from symphony_tick.rules.lifecycle import Outcome
from symphony_tick.text import span
from symphony_tick.tick.actions import Action, Do, Plan, Skip
from symphony_tick.tick.slots import NoSlot, Slots
from symphony_tick.tick.world import Tracked, World
from symphony_tick.workflow.settings import Settings

SHORTEST_FREEZE_S = 2
"""A busy machine can keep a healthy worker from beating for a moment."""
FROZEN_WHILE_STOPPING_S = 30


@dataclass(frozen=True)
class _Ready:
    """An issue that would start if it got a slot."""

    issue: Issue
    record: Record | None = None
    otherwise: Action | None = None
    """What must be done for it even if it gets none."""


def make_plan(settings: Settings, world: World, now: float) -> Plan:
    return _Planner(settings, world, now).make()


def is_due(record: Record, settings: Settings, now: float) -> bool:
    """Whether no timed wait is left. Holds and the daily cap are the ledger's to judge."""
    if record.until is None or record.status is Status.PAUSED_BUDGET:
        return True
    longest = max(settings.agent.max_retry_backoff_ms / 1000, *lifecycle.RESTS_S)
    return not 0 < record.until - now <= longest  # Any more, and the clock went back.


class _Planner:
    def __init__(self, settings: Settings, world: World, now: float) -> None:
        self.settings, self.world, self.now = settings, world, now
        self.slots = Slots(settings, world, now)
        self.plan = Plan()

    def make(self) -> Plan:
        world, ready = self.world, []
        for issue_id, tracked in world.tracked.items():
            self.plan.actions += [
                Action(
                    Do.DELIVER,
                    arrival.reason,
                    tracked,
                    tracked.record,
                    world.whole(issue_id),
                    arrival=arrival,
                )
                for arrival in tracked.arrivals
            ]
        verdicts = [self._tracked(issue_id, tracked) for issue_id, tracked in world.tracked.items()]
        verdicts += [
            self._new(issue) for issue in world.issues.values() if issue.id not in world.tracked
        ]
        verdicts += [
            Skip(each.identifier, each.reason)
            for each in world.unreadable.values()
            if each.id not in world.tracked
        ]
        for verdict in verdicts:
            if isinstance(verdict, _Ready):
                ready.append(verdict)
            elif verdict:
                self._add(verdict)
        for candidate in sorted(ready, key=self._order):
            self._dispatch(candidate)
        self.plan.not_starting = self.slots.why_none()
        return self.plan

    def _order(self, ready: _Ready) -> tuple[float, tuple[int, float, str]]:
        """Another issue probes a hold than the one that raised it, whose own fault it may be."""
        hold, tracked = self.world.ledger.hold, self.world.tracked.get(ready.issue.id)
        held_at = tracked.record.held_at if tracked and hold and hold.probing else None
        return held_at or 0, eligibility.dispatch_order(ready.issue)

    def _add(self, verdict: Action | Skip) -> None:
        if isinstance(verdict, Action):
            self.plan.actions.append(verdict)
        else:
            self.plan.skipped.append(verdict)

    def _new(self, issue: Issue) -> Skip | _Ready:
        shard = self.world.shard
        if (owner := shard.owner_of(issue.id)) != shard.number:
            return Skip(issue.identifier, f"it belongs to shard {owner}/{shard.total}")
        outcome = eligibility.unfit(issue, self.settings.tracker)
        return Skip(issue.identifier, outcome.detail) if outcome else _Ready(issue)

    def _tracked(self, issue_id: str, tracked: Tracked) -> Action | Skip | _Ready | None:
        record = tracked.record
        if tracked.is_running:
            return self._running(issue_id, tracked)
        if tracked.is_locked:
            reason = "another worker has it: one that is tidying up, or another checkout's"
            return Skip(record.issue.identifier, self.world.obstacles.get(issue_id, reason))
        if record.status is Status.RUNNING:
            return self._lost(issue_id, tracked)
        if tracked.is_foreign:
            reason = (
                f"it belongs to {record.scope}, which the workflow no longer names;"
                " its workspace is kept"
            )
            return Skip(record.issue.identifier, reason)
        if lifecycle.asks_to_stop(tracked.messages) and (issue := self.world.whole(issue_id)):
            record = lifecycle.having_seen(
                record, issue, self.settings
            )  # No earlier change lifts it.
        record = lifecycle.after_controls(record, tracked.messages)
        verdict = self._at_rest(issue_id, tracked, record)
        if isinstance(verdict, Action):
            return self._if_reachable(verdict)
        update = self._update(
            issue_id,
            tracked,
            verdict.record if isinstance(verdict, _Ready) and verdict.record else record,
        )
        return (
            replace(verdict, otherwise=update) if isinstance(verdict, _Ready) else update or verdict
        )

    def _running(self, issue_id: str, tracked: Tracked) -> Action | Skip:
        record, issue = tracked.record, self.world.whole(issue_id)
        assert record.run
        is_stopping = any(message.kind is Kind.STOP for message in tracked.messages)
        limits = (
            [max(record.run.stall_timeout_s, SHORTEST_FREEZE_S)]
            if record.run.stall_timeout_s > 0
            else []
        )
        limits += [FROZEN_WHILE_STOPPING_S] if is_stopping else []
        if limits and tracked.silence_s > min(limits):
            frozen = Outcome(
                Ending.STALLED,
                f"stalled: its worker gave no heartbeat for {span(tracked.silence_s)}",
            )
            return self._recovery(Do.KILL, issue_id, tracked, frozen)
        if is_stopping or record.run.ending:
            return Skip(record.issue.identifier, "its run is ending")
        if self._is_known(issue_id) and (
            outcome := eligibility.reason_to_stop(issue, record, self.settings.tracker, self.now)
        ):
            return Action(Do.STOP, outcome.detail, tracked, record, issue, outcome)
        if (
            issue
            and self.settings.tracker.is_active(issue.state)
            and issue.state != record.issue.state
        ):
            self.plan.moved.append(record)
        return Skip(record.issue.identifier, "already running")

    def _lost(self, issue_id: str, tracked: Tracked) -> Action | Skip | _Ready:
        """The record says running, and there is no worker."""
        recovery = self._recovery(
            Do.RECOVER, issue_id, tracked, Outcome(Ending.CRASHED, "its worker died")
        )
        if reason := self.slots.why_unreachable(tracked.record.host):
            return Skip(
                tracked.record.issue.identifier,
                f"waiting to confirm that its last agent has ended. {reason}",
            )
        assert recovery.outcome
        record = lifecycle.conclude(recovery.record, recovery.outcome, self.settings, self.now)
        if record.status is Status.RETRYING and self.world.whole(issue_id):
            verdict = self._at_rest(
                issue_id, tracked, lifecycle.after_controls(record, tracked.messages)
            )
            if isinstance(verdict, _Ready):
                return replace(verdict, otherwise=recovery)
        return recovery

    def _recovery(self, do: Do, issue_id: str, tracked: Tracked, presumed: Outcome) -> Action:
        record, issue = tracked.record, self.world.whole(issue_id)
        assert record.run
        stops = [
            Outcome(each.ending, each.text) for each in tracked.messages if each.kind is Kind.STOP
        ]
        recorded = [Outcome(record.run.ending, record.run.detail)] if record.run.ending else []
        outcome = lost_run = [*recorded, *stops, presumed][0]
        record = lifecycle.end_run(record, lost_run, record.changed_at)
        if self._is_known(issue_id):
            outcome = eligibility.overruled(lost_run, issue, record, self.settings.tracker)
            if issue and outcome.ending in (Ending.HANDED_OFF, Ending.CLOSED):
                record = replace(record, issue=Seen.of(issue))
        reason = presumed.detail if do is Do.KILL else lost_run.detail
        return Action(do, reason, tracked, record, issue, outcome, lost_run)

    def _at_rest(
        self, issue_id: str, tracked: Tracked, record: Record
    ) -> Action | Skip | _Ready | None:
        issue, name = self.world.issues.get(issue_id), record.issue.identifier
        if unreadable := self.world.unreadable.get(issue_id):
            return Skip(name, unreadable.reason)
        if issue is None and issue_id not in self.world.gone:
            return None if record.status is Status.HANDED_OFF else self._waiting(record)
        if issue and _has_changed(issue, record):
            record = lifecycle.person_acted(
                record, f"a person changed it, and it is in {issue.state}"
            )
        if issue and not issue.whole:
            # A listing is too thin to act on, except to ask for the whole.
            if unfit := eligibility.unfit(issue, self.settings.tracker):
                return Skip(name, unfit.detail)
            return _Ready(issue) if self._is_free(record) else self._waiting(record)
        if tracked.merged and issue and self._awaits_merge(issue, record):
            return Action(Do.MOVE, f"{tracked.merged} was merged", tracked, record, issue)
        if outcome := eligibility.unwanted(issue, record, tracked.messages, self.settings.tracker):
            return self._let_go(tracked, record, issue, outcome)
        assert issue
        if not self._is_free(record):
            return self._waiting(record)
        if park := brakes.issue_cap(record, self.settings.limits) or self._too_many_rounds(
            tracked, record
        ):
            return Action(
                Do.PARK, park.detail, tracked, replace(record, issue=Seen.of(issue)), issue, park
            )
        return _Ready(issue, record)

    def _let_go(
        self, tracked: Tracked, record: Record, issue: Issue | None, outcome: Outcome
    ) -> Action | Skip:
        seen = replace(record, issue=Seen.of(issue)) if issue else record
        if not (tracked.is_stored or tracked.found_folder) or record.status is Status.FINISHED:
            return Skip(record.issue.identifier, outcome.detail)
        if outcome.ending is Ending.CLOSED:
            if record.status is Status.HANDED_OFF and not is_due(record, self.settings, self.now):
                return Skip(record.issue.identifier, record.reason)
            return Action(Do.REMOVE, outcome.detail, tracked, seen, issue, outcome)
        if record.status in UNTIL_A_PERSON_ACTS and issue:
            return self._waiting(record)
        if record.status is not Status.HANDED_OFF:
            return Action(Do.RELEASE, outcome.detail, tracked, seen, issue, outcome)
        if tracked.is_stored and (seen.issue, outcome.detail, None) != (
            record.issue,
            record.reason,
            record.until,
        ):
            return Action(
                Do.UPDATE,
                outcome.detail,
                tracked,
                replace(seen, reason=outcome.detail, until=None),
                issue,
            )
        return Skip(record.issue.identifier, outcome.detail)

    def _update(self, issue_id: str, tracked: Tracked, record: Record) -> Action | None:
        """For a record that must be saved although no worker will have it."""
        issue = self.world.whole(issue_id)
        if tracked.found_folder:
            return Action(
                Do.ADOPT, f"{tracked.found_folder} is its workspace", tracked, record, issue
            )
        if record.handled != tracked.record.handled or record.status is not tracked.record.status:
            return Action(Do.UPDATE, advice.why_waiting(record, self.now), tracked, record, issue)
        if record.unposted and issue and record.status in WAITING:
            return Action(Do.UPDATE, "it is owed a comment", tracked, record, issue)
        return None

    def _dispatch(self, ready: _Ready) -> None:
        issue, world = ready.issue, self.world
        tracked = world.tracked.get(issue.id)
        try:
            if obstacle := world.obstacles.get(issue.id):
                raise NoSlot(obstacle)
            host = self.slots.take(issue.state, tracked.record if tracked else None)
        except NoSlot as refusal:
            self._add(ready.otherwise or Skip(issue.identifier, str(refusal)))
            if issue.id not in world.obstacles and issue.id not in world.prompts:
                self.plan.next_in_line.append(issue)
            return
        if not (tracked and ready.record and issue.id in world.prompts):
            self.plan.unvetted.append(issue)
            return
        record = replace(ready.record, host=host)
        do = Do.START if lifecycle.needs_new_thread(record, issue, self.settings) else Do.RESUME
        reason = _why_run(issue, record, tracked.messages) + (f", on {host}" if host else "")
        if eligibility.is_relabelled(self.settings, record, issue):
            reason += (
                "; its labels now point at another repository, but it keeps the one that it has"
            )
        lost_run = ready.otherwise.lost_run if ready.otherwise else None
        self._add(Action(do, reason, tracked, record, issue, lost_run=lost_run))

    def _awaits_merge(self, issue: Issue, record: Record) -> bool:
        """Not if it is finished, or a person has just moved it elsewhere."""
        goal = normal(self.settings.feedback.merged_state or "")
        is_where_it_was = normal(issue.state) == normal(record.issue.state)
        return (
            is_where_it_was
            and normal(issue.state) != goal
            and not self.settings.tracker.is_terminal(issue.state)
        )

    def _too_many_rounds(self, tracked: Tracked, record: Record) -> Outcome | None:
        most = self.settings.feedback.max_rounds
        has_feedback = any(message.kind is Kind.FEEDBACK for message in tracked.messages)
        if (
            most
            and has_feedback
            and record.status is Status.HANDED_OFF
            and record.feedback_rounds >= most
        ):
            detail = (
                f"its pull request needs more work after {most} automatic rounds"
                " (feedback.max_rounds)"
            )
            return Outcome(Ending.PARKED, detail)
        return None

    def _if_reachable(self, action: Action) -> Action | Skip:
        needs_host = action.outcome and action.record.workspace
        reason = self.slots.why_unreachable(action.record.host) if needs_host else None
        return Skip(action.record.issue.identifier, reason) if reason else action

    def _is_known(self, issue_id: str) -> bool:
        return issue_id in self.world.gone or self.world.whole(issue_id) is not None

    def _is_free(self, record: Record) -> bool:
        if record.status is Status.HANDED_OFF:
            return True
        return record.status not in UNTIL_A_PERSON_ACTS and is_due(record, self.settings, self.now)

    def _waiting(self, record: Record) -> Skip:
        if record.until and record.until > self.now:
            self.plan.next_due = min(record.until, self.plan.next_due or record.until)
        return Skip(record.issue.identifier, advice.why_waiting(record, self.now))


def _has_changed(issue: Issue, record: Record) -> bool:
    if issue.whole:
        return Seen.of(issue).differs_from(record.issue)
    return normal(issue.state) != normal(record.issue.state)


def _why_run(issue: Issue, record: Record, messages: list[Message]) -> str:
    kinds = {message.kind for message in messages}
    if Kind.INSTRUCTION in kinds:
        return "a person has sent an instruction"
    if Kind.FEEDBACK in kinds:
        return "its pull request has feedback"
    if record.status in (Status.HANDED_OFF, Status.FINISHED):
        return f"it is in {issue.state} and a slot is free"
    return f"going on after: {record.reason.partition(chr(10))[0]}"
