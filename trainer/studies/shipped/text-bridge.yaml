# What text is worth beside few pairs or none. docs/text.md says how to make its three corpora.
version: 1
setups:
  - {name: sets, recipe: text-only, text: sets}
  - {name: lone, recipe: text-only, text: lone}
  - {name: other-domain, recipe: text-only, text: other}
  - {name: bridge, recipe: text-first, text: sets, set: [data.captions_per_image=1]}
  - name: pairs
    recipe: flickr8k
    set:
      - model.width=128
      - model.feed_forward=512
      # The optimizer and the rates that the other small recipes have, as the bridge's cells do.
      - stages.paraphrase.optimizer.learning_rate=3e-3
      - "stages.caption.optimizer={name: adamw, learning_rate: 2e-3, beta2: 0.98, weight_decay: 0.1}"
      - "stages.caption.schedule={name: cosine, warmup_steps: 100}"
      - stages.caption.epochs=8
      - data.captions_per_image=1
      - stages.caption.validation.images=500
      - stages.caption.validation.every_steps=63
cells:
  - {name: no-pairs, setup: sets, seeds: [0]}
  - {name: no-pairs-lone, setup: lone, seeds: [0], against: no-pairs}
  - {name: no-pairs-other-domain, setup: other-domain, seeds: [0], against: no-pairs}
  - {name: "200", setup: pairs, until: caption, set: [data.paired_images=200]}
  - name: 200+paraphrase
    setup: pairs
    until: caption
    set:
      - data.paired_images=200
      - &paraphrase "stages.paraphrase.tasks.paraphrase={batch: 8, label_smoothing: 0.0, corpus: captions}"
    against: "200"
  - {name: 200+bridge, setup: bridge, set: [data.paired_images=200], against: "200"}
  - {name: "2000", setup: pairs, until: caption, set: [data.paired_images=2000], seeds: [0]}
  - name: 2000+paraphrase
    setup: pairs
    until: caption
    set: [data.paired_images=2000, *paraphrase]
    seeds: [0]
    against: "2000"
  - {name: 2000+bridge, setup: bridge, set: [data.paired_images=2000], seeds: [0], against: "2000"}
  # As in the first paper, 35% of the pictures are paired.
  - {name: papers-split, setup: pairs, until: caption, set: [&split data.paired_share=0.3530855], seeds: [0]}
  - {name: papers-split+bridge, setup: bridge, set: [*split], seeds: [0], against: papers-split}
