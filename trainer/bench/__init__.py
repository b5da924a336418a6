"""The rows of `paracap bench`: each is our work and a baseline's, timed in turns."""
