"""Paracap's public Python names."""

from data_shards.errors import UserError
from trainer.inference.captioner import Captioner
from trainer.inference.generation import Candidate

__all__ = ["Candidate", "Captioner", "UserError"]
