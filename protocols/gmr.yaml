# The GMR paper's comparison: 200 iterations of 5 picks, judged by the number of correct words.
# Read it with: harness leaderboard results/gmr --k 20 --k 40 --k 200 --recall
methods: [basilisk, basilisk-multi, gmr, gmr-m, meta-bootstrapping]
datasets: [muc4]
iterations: 200
picks_per_iteration: 5
out: results/gmr
