"""A module beside the plugin that is imported late, so a worker has it only if the driver sent it."""


def random_scores(lexicon, rng):
    return rng.random(lexicon.members.shape)
