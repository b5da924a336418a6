"""Plain PyTorch models, written as research code is, to time Paracap against."""
