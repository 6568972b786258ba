"""Fields and constraints, a file for each subject. Rules live in workflows."""

from evolution.models.audit import AuditEvent, AuditHead
from evolution.models.deployments import Deployment
from evolution.models.evaluations import Evaluation, Setup
from evolution.models.leases import Call, Lease
from evolution.models.people import SYSTEM, Actor, Membership, System, Token, User
from evolution.models.problems import Problem
from evolution.models.proposals import Decision, Proposal
from evolution.models.runs import Run, Step
from evolution.models.scenarios import Scenario
from evolution.models.variants import Lineage, Variant

__all__ = [
    "SYSTEM",
    "Actor",
    "AuditEvent",
    "AuditHead",
    "Call",
    "Decision",
    "Deployment",
    "Evaluation",
    "Lease",
    "Lineage",
    "Membership",
    "Problem",
    "Proposal",
    "Run",
    "Scenario",
    "Setup",
    "Step",
    "System",
    "Token",
    "User",
    "Variant",
]
