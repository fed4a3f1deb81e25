"""The CPU back end. `backend.py` is its interface."""
