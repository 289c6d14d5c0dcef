"""Speed and parity beside PyTorch, which runs in an environment of its own."""
