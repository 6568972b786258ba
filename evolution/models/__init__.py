"""Fields and constraints, a file for each subject. Rules live in workflows."""

from evolution.models.audit import AuditEvent, AuditHead
from evolution.models.deployments import Deployment, Pin
from evolution.models.evaluations import Evaluation, Scorecard, Setup
from evolution.models.failures import FailureMode, Occurrence, Reading
from evolution.models.forms import FormRecord
from evolution.models.leases import Call, Lease, RateLimiter
from evolution.models.ledger import LedgerEntry, Purpose
from evolution.models.notices import Notice
from evolution.models.pairs import BlindPair, PairRating
from evolution.models.people import SYSTEM, Actor, Invitation, Membership, System, Token, User
from evolution.models.problems import Doubt, Problem, SearchedInput, TestExposure
from evolution.models.proposals import Check, Comment, Decision, LockedPassage, Proposal
from evolution.models.ratings import Draw, Rating
from evolution.models.rollouts import Checkpoint, Heartbeat, Mute, Rollout
from evolution.models.runs import Run, Step
from evolution.models.scenarios import Lineage, RatedCase, Scenario, Variant
from evolution.models.totals import HourlySums, Totals
from evolution.models.traces import Judgement, Session, Trace, TraceUse

__all__ = [
    "SYSTEM",
    "Actor",
    "AuditEvent",
    "AuditHead",
    "BlindPair",
    "Call",
    "Check",
    "Checkpoint",
    "Comment",
    "Decision",
    "Deployment",
    "Doubt",
    "Draw",
    "Evaluation",
    "FailureMode",
    "FormRecord",
    "Heartbeat",
    "HourlySums",
    "Invitation",
    "Judgement",
    "Lease",
    "LedgerEntry",
    "Lineage",
    "LockedPassage",
    "Membership",
    "Mute",
    "Notice",
    "Occurrence",
    "PairRating",
    "Pin",
    "Problem",
    "Proposal",
    "Purpose",
    "RateLimiter",
    "RatedCase",
    "Rating",
    "Reading",
    "Rollout",
    "Run",
    "Scenario",
    "Scorecard",
    "SearchedInput",
    "Session",
    "Setup",
    "Step",
    "System",
    "TestExposure",
    "Token",
    "Totals",
    "Trace",
    "TraceUse",
    "User",
    "Variant",
]
