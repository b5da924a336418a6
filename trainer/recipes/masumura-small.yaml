# The two stages of Masumura et al., sized for Flickr8k on two cores.
version: 1
tokenizer: {kind: word, min_count: 5, lowercase: true, strip_punctuation: true}
model: {width: 128, heads: 4, feed_forward: 512, encoder_layers: 2, decoder_layers: 2, dropout: 0.1}
data: {paired_share: 0.3530855, captions_per_image: 5}
decoding: {beam: 3, length_penalty: 1.0}
stages:
  - name: paraphrase
    tasks:
      paraphrase: {batch: 3, average: source}
    epochs: 2
    optimizer: {name: radam, learning_rate: 1e-3, clip: null}
    validation: {monitor: loss, images: 300}
  - name: caption
    transfer: both
    tasks:
      caption: {batch: 13, average: source}
    epochs: 40
    optimizer: {name: radam, learning_rate: 1e-3, clip: null}
    validation: {monitor: loss, patience: 2, images: 300}
