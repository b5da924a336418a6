# The default with --from: self-critical training of a model that can caption already.
version: 1
stages:
  - name: self_critical
    tasks:
      self_critical: {batch: 32, samples: 5, baseline: leave_one_out}
    epochs: 3
    min_steps: 100 # For some tens or hundreds of photos.
    optimizer: {name: adam, learning_rate: 1e-4, beta2: 0.98}
    schedule: {name: cosine, warmup_steps: 20, warmup_share: 0.2}
    validation: {monitor: CIDEr, beam: 3}
