# For --from: teach a trained model other captions, new words or another extractor's features.
version: 1
stages:
  - name: caption
    tasks:
      caption: {batch: 32}
    epochs: 10
    min_steps: 100 # For some tens or hundreds of photos.
    optimizer: {name: adamw, learning_rate: 5e-4, beta2: 0.98, weight_decay: 0.1}
    schedule: {name: cosine, warmup_steps: 20, warmup_share: 0.2}
    validation: {monitor: CIDEr, min_images: 100, beam: 3, patience: 3}
