"""Training, inference and the command line of Paracap."""
