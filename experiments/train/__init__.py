"""`jaxrl train` and `evaluate`."""
