# How the yield grows with the corpus, at the fractions of the GMR paper's Table 2.
methods: [basilisk, gmr]
datasets:
  - muc4:fraction=0.1
  - muc4:fraction=0.2
  - muc4:fraction=0.4
  - muc4:fraction=0.8
  - muc4
iterations: 200
picks_per_iteration: 5
out: results/corpus-fractions
