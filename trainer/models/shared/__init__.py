"""The papers' model: one encoder for sentences and pictures, and a choice of decoders."""
