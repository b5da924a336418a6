# Masumura et al., section IV, at five captions an image. docs/methods.md explains each choice.
version: 1
tokenizer: {kind: word, min_count: 1, lowercase: true, strip_punctuation: true}
model:
  width: 256
  heads: 4
  feed_forward: 2048
  encoder_layers: 3
  decoder_layers: 3
  activation: gelu
  dropout: 0.1
data:
  paired_share: 0.3530855 # 40,000 of COCO's 113,287 training images
  captions_per_image: 5
  max_tokens: null
decoding: {beam: 20, length_penalty: 0.0}
# The paper gives no learning rate. In five epochs of the caption stage on Flickr8k, greedy validation
# CIDEr-D was 0.344 at 3e-4, 0.434 at 1e-3 and 0.408 at 3e-3. The paraphrase stage was not tuned.
stages:
  - name: paraphrase
    tasks:
      # The paper's 64 pairs: 3 sets of 20.
      paraphrase: {batch: 3, label_smoothing: 0.1, average: source}
    epochs: 100
    optimizer: {name: radam, learning_rate: 1e-3, clip: null}
    validation: {monitor: loss, patience: 3}
  - name: caption
    transfer: both
    tasks:
      # The paper's 64 pairs: 13 images of 5 captions. Take 32 at two captions, and 64 at one.
      caption: {batch: 13, label_smoothing: 0.1, average: source}
    epochs: 100
    optimizer: {name: radam, learning_rate: 1e-3, clip: null}
    validation: {monitor: loss, patience: 3}
