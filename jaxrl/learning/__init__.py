"""The loop's parts between a rollout and the new weights."""
