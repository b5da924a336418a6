# A tiny pretrained model with LoRA in three short stages, with sampling and frequent saves.
version: 1
pretrained: {train: lora, lora_rank: 3}
decoding: {max_length: 6}
running: {log_every_steps: 2, save_every_minutes: 0.005}
stages:
  - name: text
    tasks:
      paraphrase: {batch: 7, largest_set: 2}
    epochs: 2
    optimizer: {name: radam, learning_rate: 1e-2}
  - name: caption
    tasks:
      caption: {batch: 7}
      paraphrase: {batch: 3, largest_set: 2}
    epochs: 3
    optimizer: {learning_rate: 1e-2, weight_decay: 0.1}
    schedule: {name: cosine, warmup_steps: 5}
    validation: {every_steps: 15}
  - name: self_critical
    tasks:
      self_critical: {batch: 7, samples: 3}
    epochs: 2
    optimizer: {name: adam, learning_rate: 1e-3}
    validation: {monitor: CIDEr, every_steps: 15}
