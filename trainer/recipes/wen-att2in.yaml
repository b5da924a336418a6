# Wen et al., section 5.2, with the Att2in decoder. docs/methods.md explains each choice.
version: 1
tokenizer: {kind: word, min_count: 5, lowercase: true, strip_punctuation: true}
model:
  width: 512
  heads: 8
  feed_forward: 2048
  activation: relu
  dropout: 0.1
  encoder_layers: 2
  decoder: att2in
  lstm_size: 512
  attention_size: 512
  lstm_dropout: 0.5
data: {max_tokens: 16}
decoding: {beam: 2, length_penalty: 0.0, max_length: 16}
stages:
  - name: reconstruction
    tasks:
      reconstruction: {batch: 10, label_smoothing: 0.0}
    epochs: 20
    optimizer: {name: adam, learning_rate: 5e-4, clip: null}
    schedule: {name: constant}
    validation: {monitor: reconstruction}
  - name: caption
    transfer: decoder
    tasks:
      caption:
        batch: 10
        label_smoothing: 0.0
        constraint: {alpha: 1.0, margin: 0.0}
    epochs: 20
    optimizer: {name: adam, learning_rate: 5e-4, clip: null}
    schedule: {name: constant}
    validation: {monitor: CIDEr}
  - name: self_critical
    transfer: both
    tasks:
      self_critical: {batch: 10, samples: 5, baseline: greedy}
    epochs: 20
    optimizer: {name: adam, learning_rate: 1e-5, clip: null}
    schedule: {name: constant}
    validation: {monitor: CIDEr}
