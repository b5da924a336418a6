# Recipe flickr8k as runs and studies of format version 1 have it.
version: 1
tokenizer: {kind: word, min_count: 3, lowercase: true, strip_punctuation: true}
model:
  width: 256
  heads: 4
  feed_forward: 1024
  encoder_layers: 2
  decoder_layers: 2
  dropout: 0.1
decoding: {beam: 3, length_penalty: 1.0}
stages:
  - name: paraphrase
    tasks:
      paraphrase: {batch: 8, label_smoothing: 0.0, corpus: text, only_with_text: true}
    epochs: 1
    optimizer: {name: adamw, learning_rate: 1e-3, beta2: 0.98, weight_decay: 0.1}
    schedule: {name: cosine, warmup_steps: 75}
    validation: {images: 300}
  - name: caption
    transfer: both
    tasks:
      caption: {batch: 32, label_smoothing: 0.0}
    epochs: 8
    min_steps: 250
    optimizer: {name: adamw, learning_rate: 7e-4, beta2: 0.98, weight_decay: 0.1}
    schedule: {name: cosine, warmup_steps: 100}
    validation: {monitor: CIDEr, patience: 4, beam: 3}
  - name: self_critical
    transfer: both
    tasks:
      self_critical: {batch: 32, samples: 5, baseline: leave_one_out}
    epochs: 10
    optimizer: {name: adam, learning_rate: 1.5e-4, beta2: 0.98}
    schedule: {name: cosine, warmup_steps: 20}
    validation: {monitor: CIDEr, beam: 3}
