# Enough of the first two stages of Wen et al. for an alignment to form on the scenes.
tokenizer: {lowercase: true, strip_punctuation: true}
model: {width: 64, heads: 4, feed_forward: 128, encoder_layers: 1, decoder_layers: 1, dropout: 0.0}
stages:
  - name: reconstruction
    tasks:
      reconstruction: {batch: 10}
    epochs: 1
    optimizer: {learning_rate: 3e-3}
    validation: {monitor: reconstruction}
  - name: caption
    # The first stage's decoder would align the regions by itself, and hide a broken constraint.
    transfer: none
    tasks:
      caption: {batch: 24, constraint: {}}
    epochs: 3
    optimizer: {learning_rate: 3e-3}
    schedule: {name: cosine, warmup_steps: 20}
