# The default with a vision-language model of up to a billion parameters, from 20 pictures up.
# Its learning rate and length penalty were chosen on 200 photos, see docs/results.md.
version: 1
pretrained: {train: layers}
decoding: {beam: 3, length_penalty: 0.5}
stages:
  - name: paraphrase
    tasks:
      paraphrase: {batch: 2, label_smoothing: 0.0, corpus: text, only_with_text: true, largest_set: 5}
    epochs: 1
    optimizer: {name: adamw, learning_rate: 3e-5}
    schedule: {name: cosine, warmup_steps: 20, warmup_share: 0.1}
    validation: {images: 50}
  - name: caption
    tasks:
      caption: {batch: 8, label_smoothing: 0.0}
    epochs: 2
    min_steps: 9 # For some tens of pictures.
    optimizer: {name: adamw, learning_rate: 3e-5}
    schedule: {name: cosine, warmup_steps: 20, warmup_share: 0.1}
    validation: {monitor: CIDEr, min_images: 100, images: 250}
