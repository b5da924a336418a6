# Learns to caption from --text alone. Pairs in --data serve only to validate.
# On Flickr8k's validation photos, a noise of 1.7 lowered CIDEr-D by about 0.08. Self-critical
# training from the vectors gained 0.01 and halved the captions' vocabulary, so there is none.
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
