# Table 2 of Wen et al.: each decoder with and without the constraint, before and after
# self-critical training (+sc). Att2in reads an ImageNet grid: give --data grid=DATA too.
version: 1
setups:
  - {name: transformer, recipe: wen-transformer}
  - {name: updown, recipe: wen-updown}
  - {name: att2in, recipe: wen-att2in, data: grid}
cells:
  - name: transformer
    setup: transformer
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    until: caption
    paper: {CIDEr: 1.145}
  - name: transformer+decoder # The first stage's decoder, and no constraint.
    setup: transformer
    set: [stages.caption.tasks.caption.constraint=null]
    until: caption
    against: transformer
  - name: transformer+distance
    setup: transformer
    set: [stages.caption.tasks.caption.constraint.partial_order=false]
    until: caption
    against: transformer
    paper: {CIDEr: 1.152}
  - name: transformer+printed # Eq. 10 as printed.
    setup: transformer
    set: [stages.caption.tasks.caption.constraint.penalty=printed]
    until: caption
    against: transformer
  - name: transformer+constraint
    setup: transformer
    until: caption
    against: transformer
    paper: {CIDEr: 1.171}
  - name: transformer+sc
    setup: transformer
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    seeds: [0]
    paper: {CIDEr: 1.280}
  - name: transformer+distance+sc
    setup: transformer
    set: [stages.caption.tasks.caption.constraint.partial_order=false]
    seeds: [0]
    against: transformer+sc
    paper: {CIDEr: 1.299}
  - name: transformer+constraint+sc
    setup: transformer
    seeds: [0]
    against: transformer+sc
    paper: {CIDEr: 1.309}
  - name: updown
    setup: updown
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    until: caption
    seeds: [0]
    paper: {CIDEr: 1.137}
  - name: updown+constraint
    setup: updown
    until: caption
    seeds: [0]
    against: updown
    paper: {CIDEr: 1.142}
  - name: updown+sc
    setup: updown
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    seeds: [0]
    paper: {CIDEr: 1.229}
  - name: updown+constraint+sc
    setup: updown
    seeds: [0]
    against: updown+sc
    paper: {CIDEr: 1.235}
  - name: att2in
    setup: att2in
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    until: caption
    seeds: [0]
    paper: {CIDEr: 1.086}
  - name: att2in+constraint
    setup: att2in
    until: caption
    seeds: [0]
    against: att2in
    paper: {CIDEr: 1.094}
  - name: att2in+sc
    setup: att2in
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    seeds: [0]
    paper: {CIDEr: 1.160}
  - name: att2in+constraint+sc
    setup: att2in
    seeds: [0]
    against: att2in+sc
    paper: {CIDEr: 1.171}
