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
    paper: {Bleu_4: 0.354, METEOR: 0.279, ROUGE_L: 0.565, CIDEr: 1.145, SPICE: 0.211}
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
    paper: {Bleu_4: 0.356, METEOR: 0.280, ROUGE_L: 0.565, CIDEr: 1.152, SPICE: 0.211}
  - name: transformer+printed # Eq. 10 as printed.
    setup: transformer
    set: [stages.caption.tasks.caption.constraint.penalty=printed]
    until: caption
    against: transformer
  - name: transformer+constraint
    setup: transformer
    until: caption
    against: transformer
    paper: {Bleu_4: 0.364, METEOR: 0.284, ROUGE_L: 0.571, CIDEr: 1.171, SPICE: 0.214}
  - name: transformer+sc
    setup: transformer
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    seeds: [0]
    paper: {Bleu_4: 0.390, METEOR: 0.288, ROUGE_L: 0.586, CIDEr: 1.280, SPICE: 0.225}
  - name: transformer+distance+sc
    setup: transformer
    set: [stages.caption.tasks.caption.constraint.partial_order=false]
    seeds: [0]
    against: transformer+sc
    paper: {Bleu_4: 0.393, METEOR: 0.290, ROUGE_L: 0.588, CIDEr: 1.299, SPICE: 0.228}
  - name: transformer+constraint+sc
    setup: transformer
    seeds: [0]
    against: transformer+sc
    paper: {Bleu_4: 0.395, METEOR: 0.292, ROUGE_L: 0.591, CIDEr: 1.309, SPICE: 0.230}
  - name: updown
    setup: updown
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    until: caption
    seeds: [0]
    paper: {Bleu_4: 0.358, METEOR: 0.275, ROUGE_L: 0.566, CIDEr: 1.137, SPICE: 0.207}
  - name: updown+decoder
    setup: updown
    set: [stages.caption.tasks.caption.constraint=null]
    until: caption
    seeds: [0]
    against: updown
  - name: updown+constraint
    setup: updown
    until: caption
    seeds: [0]
    against: updown
    paper: {Bleu_4: 0.358, METEOR: 0.277, ROUGE_L: 0.567, CIDEr: 1.142, SPICE: 0.209}
  - name: updown+sc
    setup: updown
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    seeds: [0]
    paper: {Bleu_4: 0.369, METEOR: 0.278, ROUGE_L: 0.575, CIDEr: 1.229, SPICE: 0.213}
  - name: updown+constraint+sc
    setup: updown
    seeds: [0]
    against: updown+sc
    paper: {Bleu_4: 0.368, METEOR: 0.280, ROUGE_L: 0.576, CIDEr: 1.235, SPICE: 0.213}
  - name: att2in
    setup: att2in
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    until: caption
    seeds: [0]
    paper: {Bleu_4: 0.340, METEOR: 0.265, ROUGE_L: 0.551, CIDEr: 1.086, SPICE: 0.202}
  - name: att2in+decoder
    setup: att2in
    set: [stages.caption.tasks.caption.constraint=null]
    until: caption
    seeds: [0]
    against: att2in
  - name: att2in+constraint
    setup: att2in
    until: caption
    seeds: [0]
    against: att2in
    paper: {Bleu_4: 0.340, METEOR: 0.266, ROUGE_L: 0.552, CIDEr: 1.094, SPICE: 0.201}
  - name: att2in+sc
    setup: att2in
    set: [stages.caption.tasks.caption.constraint=null, stages.caption.transfer=none]
    seeds: [0]
    paper: {Bleu_4: 0.351, METEOR: 0.268, ROUGE_L: 0.561, CIDEr: 1.160, SPICE: 0.205}
  - name: att2in+constraint+sc
    setup: att2in
    seeds: [0]
    against: att2in+sc
    paper: {Bleu_4: 0.353, METEOR: 0.270, ROUGE_L: 0.565, CIDEr: 1.171, SPICE: 0.208}
