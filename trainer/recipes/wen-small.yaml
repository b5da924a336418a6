# The three stages of Wen et al., sized for Flickr8k on two cores.
# With model.decoder att2in or updown, give reconstruction 5 epochs.
version: 1
tokenizer: {kind: word, min_count: 5, lowercase: true, strip_punctuation: true}
model:
  width: 128
  heads: 4
  feed_forward: 512
  encoder_layers: 2
  decoder_layers: 2
  dropout: 0.1
  lstm_size: 192
  attention_size: 64
  lstm_dropout: 0.1
data: {max_tokens: 16}
decoding: {beam: 3, length_penalty: 1.0, max_length: 16}
stages:
  - name: reconstruction
    tasks:
      reconstruction: {batch: 10, label_smoothing: 0.0}
    epochs: 2
    optimizer: {name: adam, learning_rate: 3e-3, beta2: 0.98}
    schedule: {name: cosine, warmup_steps: 100}
    validation: {monitor: reconstruction}
  - name: caption
    transfer: decoder
    tasks:
      caption: {batch: 32, label_smoothing: 0.0, constraint: {}}
    epochs: 6
    optimizer: {name: adamw, learning_rate: 2e-3, beta2: 0.98, weight_decay: 0.1}
    schedule: {name: cosine, warmup_steps: 50}
    validation: {monitor: CIDEr, beam: 3}
  - name: self_critical
    transfer: both
    tasks:
      self_critical: {batch: 32, samples: 5, baseline: leave_one_out}
    epochs: 3
    optimizer: {name: adam, learning_rate: 1e-4, beta2: 0.98}
    schedule: {name: cosine, warmup_steps: 20}
    validation: {monitor: CIDEr, beam: 3}
