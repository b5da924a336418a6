"""The networks. They know nothing of data, recipes or ranks."""
