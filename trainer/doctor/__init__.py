"""Checks of a node or an allocation, made before a training spends its time there."""
