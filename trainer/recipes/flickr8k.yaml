# The default with data: sized for some thousands of photos, the default extractor and two cores.
# docs/results.md has the trials behind the optimizer and reference_weight.
# The scores in these comments are CIDEr-D on Flickr8k's validation photos, from one seed.
# Label smoothing is off, since its stray words would fill the samples of the last stage: with a
# smoothing of 0.1, self-critical training lowered a small model's score from 0.649 to 0.629.
version: 1
tokenizer: {kind: bpe}
model:
  width: 192
  heads: 4
  feed_forward: 768
  encoder_layers: 2
  decoder_layers: 2
  dropout: 0.1
decoding: {beam: 3, length_penalty: 1.0}
stages:
  - name: paraphrase
    tasks:
      # The photos' own captions, as paraphrases, gain nothing: 0.725 with them, 0.727 without,
      # under AdamW.
      paraphrase: {batch: 8, label_smoothing: 0.0, corpus: text, only_with_text: true}
    epochs: 1
    optimizer: {name: adamw, learning_rate: 1e-3, beta2: 0.98, weight_decay: 0.1}
    schedule: {name: cosine, warmup_steps: 75, warmup_share: 0.2}
    validation: {images: 300}
  - name: caption
    transfer: both
    tasks:
      caption: {batch: 32, label_smoothing: 0.0}
    epochs: 5
    min_steps: 250 # Five epochs of 200 photos are only 35 steps.
    optimizer: {name: muon, learning_rate: 5e-3, beta2: 0.98, weight_decay: 0.2, min_images: 800}
    schedule: {name: linear, warmup_steps: 30}
    validation: {monitor: CIDEr, patience: 4, beam: 3}
  - name: self_critical
    transfer: both
    tasks:
      self_critical: {batch: 32, samples: 5, baseline: leave_one_out, reference_weight: 0.08}
    epochs: 2
    optimizer: {name: muon, learning_rate: 5e-4, beta2: 0.98, min_images: 800}
    schedule: {name: linear, warmup_steps: 10, warmup_share: 0.2}
    validation: {monitor: CIDEr, beam: 3}
