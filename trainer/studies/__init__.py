"""Studies: grids of trainings over seeds, with their tables and plots."""
