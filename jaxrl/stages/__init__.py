"""The `Stage` protocol, and the parts that algorithms are made of."""
