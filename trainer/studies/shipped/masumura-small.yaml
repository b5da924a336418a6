# Study masumura, sized for Flickr8k on two cores.
version: 1
cells_of: masumura
setups:
  - name: captions-1
    recipe: masumura-small
    set: [data.captions_per_image=1, stages.caption.tasks.caption.batch=64]
  - name: captions-2
    recipe: masumura-small
    set: [data.captions_per_image=2, stages.caption.tasks.caption.batch=32]
  - name: captions-5
    recipe: masumura-small
    set: [data.captions_per_image=5, stages.caption.tasks.caption.batch=13]
cells:
  - name: 1-none-fast # The baseline at the learning rate that suits it best on validation.
    setup: captions-1
    set: [stages.caption.transfer=none, stages.caption.optimizer.learning_rate=3e-3]
    against: 1-both
