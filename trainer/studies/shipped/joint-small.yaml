# Study joint, sized for Flickr8k on two cores.
version: 1
cells_of: joint
seeds: [0]
setups:
  - {name: joint, recipe: joint}
