"""Every write: its permission, its transaction and its audit event."""
