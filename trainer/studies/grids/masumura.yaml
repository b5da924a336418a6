# Table I of Masumura et al.: captions an image, by what is kept of paraphrase pre-training.
version: 1
setups:
  - name: captions-1
    recipe: masumura
    set: [data.captions_per_image=1, stages.caption.tasks.caption.batch=64]
  - name: captions-2
    recipe: masumura
    set: [data.captions_per_image=2, stages.caption.tasks.caption.batch=32]
  - name: captions-5
    recipe: masumura
    set: [data.captions_per_image=5, stages.caption.tasks.caption.batch=13]
cells:
  - name: 1-none
    setup: captions-1
    set: [stages.caption.transfer=none]
    paper: {Bleu_4: 0.290, CIDEr: 0.926}
  - name: 1-decoder
    setup: captions-1
    set: [stages.caption.transfer=decoder]
    seeds: [0]
    against: 1-none
    paper: {Bleu_4: 0.298, CIDEr: 0.948}
  - name: 1-encoder
    setup: captions-1
    set: [stages.caption.transfer=encoder]
    seeds: [0]
    against: 1-none
    paper: {Bleu_4: 0.296, CIDEr: 0.940}
  - name: 1-both
    setup: captions-1
    set: [stages.caption.transfer=both]
    against: 1-none
    paper: {Bleu_4: 0.305, CIDEr: 0.966}
  - name: 2-none
    setup: captions-2
    set: [stages.caption.transfer=none]
    seeds: [0]
    paper: {Bleu_4: 0.313, CIDEr: 0.984}
  - name: 2-decoder
    setup: captions-2
    set: [stages.caption.transfer=decoder]
    seeds: [0]
    against: 2-none
    paper: {Bleu_4: 0.317, CIDEr: 1.014}
  - name: 2-encoder
    setup: captions-2
    set: [stages.caption.transfer=encoder]
    seeds: [0]
    against: 2-none
    paper: {Bleu_4: 0.314, CIDEr: 1.005}
  - name: 2-both
    setup: captions-2
    set: [stages.caption.transfer=both]
    seeds: [0]
    against: 2-none
    paper: {Bleu_4: 0.319, CIDEr: 1.023}
  - name: 5-none
    setup: captions-5
    set: [stages.caption.transfer=none]
    paper: {Bleu_4: 0.322, CIDEr: 1.047}
  - name: 5-decoder
    setup: captions-5
    set: [stages.caption.transfer=decoder]
    seeds: [0]
    against: 5-none
    paper: {Bleu_4: 0.327, CIDEr: 1.054}
  - name: 5-encoder
    setup: captions-5
    set: [stages.caption.transfer=encoder]
    seeds: [0]
    against: 5-none
    paper: {Bleu_4: 0.324, CIDEr: 1.050}
  - name: 5-both
    setup: captions-5
    set: [stages.caption.transfer=both]
    against: 5-none
    paper: {Bleu_4: 0.334, CIDEr: 1.062}
