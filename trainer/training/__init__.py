"""A training from its recipe to its exported model: the plan, the stages and the loop."""
