# Recipe finetune as runs and studies of format version 1 have it.
version: 1
stages:
  - name: self_critical
    tasks:
      self_critical: {batch: 32, samples: 5, baseline: leave_one_out}
    epochs: 3
    optimizer: {name: adam, learning_rate: 1e-4, beta2: 0.98}
    schedule: {name: cosine, warmup_steps: 20}
    validation: {monitor: CIDEr, beam: 3}
