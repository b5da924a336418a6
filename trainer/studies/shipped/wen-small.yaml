# Study wen, sized for Flickr8k on two cores, on one data set.
version: 1
cells_of: wen
setups:
  - {name: transformer, recipe: wen-small}
  - name: updown
    recipe: wen-small
    set: [model.decoder=updown, stages.reconstruction.epochs=5]
  - name: att2in
    recipe: wen-small
    set: [model.decoder=att2in, stages.reconstruction.epochs=5]
cells: # Two choices that the paper leaves open.
  - name: transformer+scale-width
    set: [stages.caption.tasks.caption.constraint.scale=width]
    until: caption
    seeds: [0]
    against: transformer+constraint
  - name: transformer+subsets-20
    set: [stages.caption.tasks.caption.constraint.subsets=20]
    until: caption
    seeds: [0]
    against: transformer+constraint
