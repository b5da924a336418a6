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
    paper: {Bleu_4: 0.290, METEOR: 0.253, ROUGE_L: 0.522, CIDEr: 0.926}
  - name: 1-decoder
    setup: captions-1
    set: [stages.caption.transfer=decoder]
    seeds: [0]
    against: 1-none
    paper: {Bleu_4: 0.298, METEOR: 0.256, ROUGE_L: 0.529, CIDEr: 0.948}
  - name: 1-encoder
    setup: captions-1
    set: [stages.caption.transfer=encoder]
    seeds: [0]
    against: 1-none
    paper: {Bleu_4: 0.296, METEOR: 0.254, ROUGE_L: 0.526, CIDEr: 0.940}
  - name: 1-both
    setup: captions-1
    set: [stages.caption.transfer=both]
    against: 1-none
    paper: {Bleu_4: 0.305, METEOR: 0.257, ROUGE_L: 0.535, CIDEr: 0.966}
  - name: 2-none
    setup: captions-2
    set: [stages.caption.transfer=none]
    seeds: [0]
    paper: {Bleu_4: 0.313, METEOR: 0.258, ROUGE_L: 0.538, CIDEr: 0.984}
  - name: 2-decoder
    setup: captions-2
    set: [stages.caption.transfer=decoder]
    seeds: [0]
    against: 2-none
    paper: {Bleu_4: 0.317, METEOR: 0.261, ROUGE_L: 0.540, CIDEr: 1.014}
  - name: 2-encoder
    setup: captions-2
    set: [stages.caption.transfer=encoder]
    seeds: [0]
    against: 2-none
    paper: {Bleu_4: 0.314, METEOR: 0.260, ROUGE_L: 0.538, CIDEr: 1.005}
  - name: 2-both
    setup: captions-2
    set: [stages.caption.transfer=both]
    seeds: [0]
    against: 2-none
    paper: {Bleu_4: 0.319, METEOR: 0.262, ROUGE_L: 0.541, CIDEr: 1.023}
  - name: 5-none
    setup: captions-5
    set: [stages.caption.transfer=none]
    paper: {Bleu_4: 0.322, METEOR: 0.265, ROUGE_L: 0.544, CIDEr: 1.047}
  - name: 5-decoder
    setup: captions-5
    set: [stages.caption.transfer=decoder]
    seeds: [0]
    against: 5-none
    paper: {Bleu_4: 0.327, METEOR: 0.268, ROUGE_L: 0.548, CIDEr: 1.054}
  - name: 5-encoder
    setup: captions-5
    set: [stages.caption.transfer=encoder]
    seeds: [0]
    against: 5-none
    paper: {Bleu_4: 0.324, METEOR: 0.266, ROUGE_L: 0.547, CIDEr: 1.050}
  - name: 5-both
    setup: captions-5
    set: [stages.caption.transfer=both]
    against: 5-none
    paper: {Bleu_4: 0.334, METEOR: 0.269, ROUGE_L: 0.550, CIDEr: 1.062}
