"""Samples the configs of a search."""

import math
from collections import deque
from typing import Any

from harness.tuning.journal import RUNNING, SCORE, Candidate, Journal
from harness.tuning.space import SearchSpace
from harness_methods.contract import Choice, Range

STARTUP_TRIAL_COUNT = 8
"""The number of scores that Optuna's estimator collects by random sampling before it models them."""
MAX_TPE_ATTEMPTS = 5


class CandidateSampler:
    """Yields the default config, the unfinished configs of an earlier run, then new distinct ones from Optuna."""

    def __init__(self, space: SearchSpace, journal: Journal, samples: int) -> None:
        self._space, self.journal = space, journal
        self.candidate_count = max(
            1 + int(min(samples, math.prod(map(_count_values, space.values())))), len(journal.candidates)
        )
        if not journal.candidates:
            journal.candidates.append(Candidate(0, {}, {}))
        self.pending = deque(candidate for candidate in journal.candidates if not candidate.is_finished)

    @property
    def is_exhausted(self) -> bool:
        return not self.pending and len(self.journal.candidates) >= self.candidate_count

    def next_candidate(self) -> Candidate:
        if self.pending:
            candidate = self.pending.popleft()
            candidate.restart()
            return candidate
        point = self._sample_point()
        values = {
            name: domain.options[point[name]] if isinstance(domain, Choice) else point[name]
            for name, domain in self._space.items()
        }
        self.journal.candidates.append(Candidate(len(self.journal.candidates), values, point))
        return self.journal.candidates[-1]

    def _sample_point(self) -> dict[str, Any]:
        """Return an untried point. The searcher is rebuilt from the journal, so resuming is deterministic."""
        import optuna
        from ray.tune.search.optuna import OptunaSearch

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        tried = self.journal.candidates[1:]
        space = OptunaSearch.convert_search_space({name: _to_tune_domain(each) for name, each in self._space.items()})
        sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIAL_COUNT, seed=len(tried))
        tpe_search, random_search = (
            OptunaSearch(space, SCORE, "max", sampler=each) for each in (sampler, optuna.samplers.RandomSampler(0))
        )
        for candidate in tried:
            if candidate.state != RUNNING:
                # A config that was stopped early keeps its partial score, and one that failed is the worst.
                tpe_search.add_evaluated_point(candidate.point, candidate.score if candidate.is_finished else -1.0)
        tried_points, attempt_count = [candidate.point for candidate in tried], 0
        while (
            point := (tpe_search if attempt_count < MAX_TPE_ATTEMPTS else random_search).suggest(str(attempt_count))
        ) in tried_points:
            attempt_count += 1
        return dict(point or {})


def _is_integer(domain: Range) -> bool:
    return isinstance(domain.low, int) and isinstance(domain.high, int)


def _to_tune_domain(domain: Choice | Range) -> Any:
    from ray import tune

    if isinstance(domain, Choice):
        return tune.choice(list(range(len(domain.options))))
    if _is_integer(domain):
        return (tune.lograndint if domain.log else tune.randint)(int(domain.low), int(domain.high) + 1)
    return (tune.loguniform if domain.log else tune.uniform)(domain.low, domain.high)


def _count_values(domain: Choice | Range) -> float:
    if isinstance(domain, Choice):
        return len(domain.options)
    return domain.high - domain.low + 1 if _is_integer(domain) or domain.low == domain.high else math.inf
