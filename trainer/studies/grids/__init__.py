"""Grids of recipes over seeds. The shipped studies are the YAML files in this folder."""
