# Twenty random lists of seed entities. Every method gets the same twenty, so the tests are paired.
methods: [basilisk, basilisk-multi, gmr, gmr-m, meta-bootstrapping]
datasets: [muc4]
seed_entities: random
repeats: 20
iterations: 200
picks_per_iteration: 5
out: results/random-seed-lists
