"""The work that each row of the benchmark times."""
