"""Caption metrics that equal pycocoevalcap's. Only METEOR and SPICE need Java."""
