# Study joint, sized for Flickr8k on two cores.
version: 1
cells_of: joint
setups:
  - {name: joint, recipe: joint}
