# BootstrapGAN without each of its parts, as in its paper's ablation table.
methods: [bootstrapgan, bootstrapgan-no-pretrain, bootstrapgan-no-refine, bootstrapgan-no-global-refine]
datasets: [conll, ontonotes]
repeats: 10
out: results/ablation
