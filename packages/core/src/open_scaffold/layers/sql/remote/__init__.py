"""What the drivers for database servers share: commits that survive a lost reply, and leases that are renewed."""
