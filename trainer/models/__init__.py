"""The model protocol and the networks behind it. They know nothing of recipes or tasks."""
