"""The parts of `data_shards.writer`: what goes where, who makes it, and what is left out."""
