"""Around the loop: sweeps, devices, checkpoints, settings, and checks on users' code."""
