# The default without data: a small model that learns the generated scenes on two cores.
version: 1
tokenizer: {kind: word, lowercase: true, strip_punctuation: true}
model:
  width: 64
  heads: 4
  feed_forward: 256
  encoder_layers: 2
  decoder_layers: 2
  dropout: 0.0
running: {report_split: test}
stages:
  - name: paraphrase
    tasks:
      paraphrase: {batch: 8}
    epochs: 1
    optimizer: {name: adamw, learning_rate: 3e-3, beta2: 0.98}
    schedule: {name: cosine, warmup_steps: 30}
  - name: caption
    transfer: both
    tasks:
      caption: {batch: 24}
    epochs: 8
    optimizer: {name: adamw, learning_rate: 3e-3, beta2: 0.98}
    schedule: {name: cosine, warmup_steps: 50}
    validation: {monitor: loss}
