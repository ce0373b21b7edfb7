"""Binary checks: what a native package holds, and whether it works once installed."""
