# Study reconstruction, sized for Flickr8k on two cores.
version: 1
cells_of: reconstruction
setups:
  - {name: transformer, recipe: wen-small}
  - name: updown
    recipe: wen-small
    set: [model.decoder=updown, stages.reconstruction.epochs=5]
  - name: att2in
    recipe: wen-small
    set: [model.decoder=att2in, stages.reconstruction.epochs=5]
