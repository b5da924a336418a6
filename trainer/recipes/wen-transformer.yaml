# Wen et al., section 5.2, with the Transformer decoder. docs/methods.md explains each choice.
version: 1
tokenizer: {kind: word, min_count: 5, lowercase: true, strip_punctuation: true}
model:
  width: 512
  heads: 8
  feed_forward: 2048
  activation: relu
  dropout: 0.1
  encoder_layers: 6
  decoder: transformer
  decoder_layers: 6
data: {max_tokens: 16}
decoding: {beam: 2, length_penalty: 0.0, max_length: 16}
stages:
  - name: reconstruction
    tasks:
      reconstruction: {batch: 10, label_smoothing: 0.0}
    epochs: 15
    optimizer: {name: adam, learning_rate: 3.125e-4, beta2: 0.98, epsilon: 1e-9, clip: null}
    # The peak above is (512 * 20,000) ** -0.5.
    schedule: {name: noam, warmup_steps: 20000}
    validation: {monitor: reconstruction}
  - name: caption
    transfer: decoder
    tasks:
      caption:
        batch: 10
        label_smoothing: 0.0
        constraint: {alpha: 1.0, margin: 0.0}
    epochs: 15
    optimizer: {name: adam, learning_rate: 3.125e-4, beta2: 0.98, epsilon: 1e-9, clip: null}
    schedule: {name: noam, warmup_steps: 20000}
    validation: {monitor: CIDEr}
  - name: self_critical
    transfer: both
    tasks:
      self_critical: {batch: 10, samples: 5, baseline: greedy}
    epochs: 20
    optimizer: {name: adam, learning_rate: 1e-5, beta2: 0.98, epsilon: 1e-9, clip: null}
    schedule: {name: step, decay: 0.8, decay_epochs: 3}
    validation: {monitor: CIDEr}
