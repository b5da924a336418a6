"""All code that touches DeepSpeed: its config, precision, optimizers and checkpoints."""
