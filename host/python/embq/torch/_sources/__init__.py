"""PyTorch's files as sources for `embq.convert`, with no code from them run."""
