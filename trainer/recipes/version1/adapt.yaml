# Recipe adapt as runs and studies of format version 1 have it.
version: 1
tokenizer: {min_count: 3}
stages:
  - name: caption
    tasks:
      caption: {batch: 32}
    epochs: 10
    optimizer: {name: adamw, learning_rate: 5e-4, beta2: 0.98, weight_decay: 0.1}
    schedule: {name: cosine, warmup_steps: 20}
    validation: {monitor: CIDEr, beam: 3, patience: 3}
