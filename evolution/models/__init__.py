"""Fields and constraints, a file for each subject. Rules live in workflows."""

from evolution.models.audit import AuditEvent, AuditHead
from evolution.models.comments import Comment, LockedPassage
from evolution.models.deployments import Deployment
from evolution.models.evaluations import Evaluation, Setup
from evolution.models.leases import Call, Gate, Lease
from evolution.models.notices import Notice
from evolution.models.people import SYSTEM, Actor, Invitation, Membership, System, Token, User
from evolution.models.problems import Problem, Sighting
from evolution.models.proposals import Decision, Proposal
from evolution.models.rollouts import Checkpoint, Heartbeat, Mute, Rollout
from evolution.models.runs import Run, Step
from evolution.models.scenarios import Scenario
from evolution.models.scorecards import Scorecard
from evolution.models.traces import Judgement, Session, Totals, Trace, TraceUse
from evolution.models.variants import Lineage, Variant

__all__ = [
    "SYSTEM",
    "Actor",
    "AuditEvent",
    "AuditHead",
    "Call",
    "Checkpoint",
    "Comment",
    "Decision",
    "Deployment",
    "Evaluation",
    "Gate",
    "Heartbeat",
    "Invitation",
    "Judgement",
    "Lease",
    "Lineage",
    "LockedPassage",
    "Membership",
    "Mute",
    "Notice",
    "Problem",
    "Proposal",
    "Rollout",
    "Run",
    "Scenario",
    "Scorecard",
    "Session",
    "Setup",
    "Sighting",
    "Step",
    "System",
    "Token",
    "Totals",
    "Trace",
    "TraceUse",
    "User",
    "Variant",
]
