# Learns from --text as text-only does, and then from the pairs of --data with the text mixed in.
# With 200 pairs the second stage is best after one epoch, and validation then keeps that.
version: 1
tokenizer: {kind: bpe}
model: {width: 128, heads: 4, feed_forward: 512, encoder_layers: 2, decoder_layers: 2, dropout: 0.1}
decoding: {beam: 3, length_penalty: 1.0}
stages:
  - name: bridge
    tasks:
      bridge: {batch: 32, label_smoothing: 0.0}
    epochs: 10
    min_steps: 500
    optimizer: {name: adamw, learning_rate: 3e-3, beta2: 0.98, weight_decay: 0.1}
    schedule: {name: cosine, warmup_steps: 100}
    validation: {monitor: CIDEr, min_images: 100, images: 500, every_steps: 600, beam: 3}
  - name: caption
    tasks:
      caption: {batch: 16, label_smoothing: 0.0}
      bridge: {batch: 32, label_smoothing: 0.0}
    epochs: 3
    min_steps: 60
    optimizer: {name: adamw, learning_rate: 3e-4, beta2: 0.98, weight_decay: 0.1}
    schedule: {name: cosine, warmup_steps: 50, warmup_share: 0.2}
    validation: {monitor: CIDEr, min_images: 100, images: 500, beam: 3}
