"""The types and the one training loop. Begin with `loop.py` and `stage.py`."""
