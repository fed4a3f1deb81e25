"""The back end for Spyre cards, through IBM's torch_sendnn. `backend.py` is its interface."""
