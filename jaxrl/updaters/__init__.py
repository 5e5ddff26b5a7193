"""How minibatches become gradient steps. Begin with `plain.py`."""
