# For --from a pretrained model that has learned your captions: self-critical training on CIDEr-D.
version: 1
pretrained: {train: layers}
decoding: {length_penalty: 1.0} # This training shortens the captions.
stages:
  - name: self_critical
    tasks:
      self_critical: {batch: 8, samples: 5, baseline: leave_one_out}
    epochs: 1
    optimizer: {name: adam, learning_rate: 1e-5}
    schedule: {name: cosine, warmup_steps: 10, warmup_share: 0.1}
    validation: {monitor: CIDEr, images: 250}
