# The joint recipe against each of its parts, at the size of Wen et al.
version: 1
setups:
  - name: joint
    recipe: wen-transformer
    set:
      - "stages.0.tasks.paraphrase={batch: 10, label_smoothing: 0.0}"
      - stages.0.validation.monitor=loss
      - stages.caption.transfer=both
      - "stages.caption.tasks.paraphrase={batch: 1, label_smoothing: 0.0, weight: 0.2}"
      - stages.self_critical.tasks.self_critical.baseline=leave_one_out
cells:
  - name: plain
    set: &plain
      - stages.caption.transfer=none
      - stages.caption.tasks.caption.constraint=null
      - stages.caption.tasks.paraphrase=null
    until: caption
  - name: paraphrases
    set: [stages.0.tasks.reconstruction=null, stages.caption.tasks.caption.constraint=null]
    until: caption
    against: plain
  - name: constraint
    set:
      - stages.0.tasks.paraphrase=null
      - stages.caption.tasks.paraphrase=null
      - stages.caption.transfer=decoder
    until: caption
    against: plain
  - name: paraphrases+constraint
    until: caption
    against: plain
  - name: self-critical
    set: *plain
    against: plain
  - name: joint
    against: self-critical
