# For all layers of a model of billions of parameters, on many GPUs. Its values are the customary
# ones, and have not been tuned.
version: 1
pretrained: {train: layers}
decoding: {beam: 3, length_penalty: 1.0}
running: {activation_checkpointing: true}
stages:
  - name: caption
    tasks:
      caption: {batch: 64, label_smoothing: 0.0}
    epochs: 2
    optimizer: {name: adamw, learning_rate: 1e-5}
    schedule: {name: cosine, warmup_steps: 50, warmup_share: 0.1}
    validation: {monitor: loss, images: 256}
