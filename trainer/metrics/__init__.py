"""Caption metrics that equal pycocoevalcap's. Only METEOR needs Java."""
