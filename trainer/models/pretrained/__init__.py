"""A pretrained vision-language model, which reads a picture or a sentence in its prompt."""
