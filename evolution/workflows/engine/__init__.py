"""Executes runs. The database holds a run, so any process can carry it on from where it stands.

`advancing` decides what to ask for next, `leases` hands those calls out and records their results,
and `driver` makes the calls, outside any transaction.
"""
