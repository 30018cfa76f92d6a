"""The training loop, its step, optimisers and checkpoints."""
