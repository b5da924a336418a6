# Every task in three short stages, with dropout and sampling, and frequent saves.
version: 1
tokenizer: {lowercase: true, strip_punctuation: true}
model: {width: 32, heads: 2, feed_forward: 50, encoder_layers: 1, decoder_layers: 1, dropout: 0.1}
running: {log_every_steps: 2, save_every_minutes: 0.005}
stages:
  - name: text
    tasks:
      paraphrase: {batch: 7}
      reconstruction: {batch: 3}
    epochs: 4
    optimizer: {name: radam, learning_rate: 1e-2}
  - name: caption
    tasks:
      caption: {batch: 7, constraint: {}}
    epochs: 4
    optimizer: {learning_rate: 1e-2, weight_decay: 0.1}
    schedule: {name: cosine, warmup_steps: 5}
    validation: {every_steps: 15}
  - name: self_critical
    tasks:
      self_critical: {batch: 7, samples: 3}
    epochs: 4
    optimizer: {name: adam, learning_rate: 1e-3}
    validation: {monitor: CIDEr, every_steps: 15}
