# A small in-domain sample, alone and mixed with text from other domains.
methods: [basilisk, gmr]
datasets:
  - muc4:fraction=0.1
  - muc4:fraction=0.1,dilute=anem+gum+wikigold+wnut17
  - muc4:fraction=0.2
  - muc4:fraction=0.2,dilute=anem+gum+wikigold+wnut17
iterations: 200
picks_per_iteration: 5
out: results/dilution
