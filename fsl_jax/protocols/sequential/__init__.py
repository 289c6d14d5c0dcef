"""The `active` and `online` protocols of the MNIST benchmark of the CVC, Barcelona."""
