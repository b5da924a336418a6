# Table 1 of Wen et al.: how well each decoder reconstructs captions, as BLEU-4.
version: 1
setups:
  - {name: transformer, recipe: wen-transformer}
  - {name: updown, recipe: wen-updown}
  - {name: att2in, recipe: wen-att2in}
cells:
  - name: transformer
    setup: transformer
    until: reconstruction
    seeds: [0]
    paper: {val/reconstruction: 0.984}
  - name: updown
    setup: updown
    until: reconstruction
    seeds: [0]
    paper: {val/reconstruction: 0.934}
  - name: att2in
    setup: att2in
    until: reconstruction
    seeds: [0]
    paper: {val/reconstruction: 0.962}
