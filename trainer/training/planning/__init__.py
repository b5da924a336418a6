"""What a training will take, worked out before it starts: its recipe, memory, config and time."""
