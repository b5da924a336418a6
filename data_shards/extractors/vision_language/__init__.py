"""Pretrained vision-language models: their files, their families, and their vision side.

The vision side is an extractor. It runs once for each picture, and training reads its vectors.
"""
