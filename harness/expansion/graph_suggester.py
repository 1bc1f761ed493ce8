"""Makes suggestions by running a benchmark method in this process on a graph of the corpus."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from harness.expansion.corpus.graph_builder import MAX_CANDIDATES, CorpusGraph, GraphOptions, load_graph
from harness.expansion.corpus.phrases import NOUN_KINDS
from harness.expansion.corpus.tokenized_corpus import group_mentions_by_name
from harness.expansion.options import ExpandOptions
from harness.expansion.suggester import Review, SuggestionInput, Suggestions, format_method_label, make_suggestion_row
from harness.registry.configs import resolve_config
from harness.registry.plugins import find_method
from harness.registry.serialization import ConfiguredMethod, MethodBundle
from harness.running.direct import run_method
from harness_datasets.corpus import Corpus
from harness_datasets.features.vectors import load_features
from harness_datasets.readers.name_matching import EntityFinder, fold_name
from harness_datasets.support.errors import InputError
from harness_datasets.support.hardware import get_usable_device
from harness_datasets.support.terminal import show_progress
from harness_datasets.task import Task
from harness_methods.contract import OUTSIDE, Expansion, Input, Method, SkippedError
from harness_methods.lexicon import InvalidExpansionError
from harness_methods.probe import PROBE


class GraphSuggester:
    def __init__(self, method: str | Method[Any], options: ExpandOptions) -> None:
        self._options, self._method = options, find_method(method, options.plugins)
        if options.features and Input.VECTORS not in self._method.inputs:
            raise InputError(f"{self._method.name} takes no vectors, so it does not use --features {options.features}.")
        self._overrides = {key.removeprefix(f"{self._method.name}."): value for key, value in options.overrides.items()}
        # Suggest each term only for its most probable category.
        defaults = {"exclusive": True} if self._method is PROBE else {}
        self._config = resolve_config(self._method, options.budget or "paper", overrides=defaults | self._overrides)

    def suggest(self, inputs: SuggestionInput) -> Suggestions:
        options, name = self._options, self._method.name
        thresholds = {"min_count": options.min_count, "max_candidates": options.max_candidates}
        corpus_graph = load_graph(
            inputs.corpus,
            GraphOptions(listed=tuple(inputs.allowed_candidates), heads=_get_head_classes(inputs), **thresholds),
            inputs.review.all_members,
        )
        graph, finder = corpus_graph.graph, EntityFinder(corpus_graph.graph)
        for line in [f"{len(graph.entities):,} candidates and {len(graph.patterns):,} patterns.", *corpus_graph.notes]:
            inputs.log(line)
        task = _build_task(inputs.review, finder, options)
        try:
            picks = sorted(self._run(task, inputs), key=lambda pick: pick[2]) if options.iterations else []
        except (SkippedError, InvalidExpansionError, FloatingPointError) as error:
            raise InputError(
                f"{format_method_label(name, self._overrides)} cannot expand this lexicon: {error}"
            ) from error
        rows = [
            make_suggestion_row(task.categories[category], graph.entities[entity], score, iteration)
            for entity, category, iteration, score in picks
            if entity != OUTSIDE and entity not in task.ruled_out[task.categories[category]]
        ]

        def explain(term: str) -> list[str]:
            if finder.find(term) is None:
                return [f"It is no candidate: {_explain_exclusion(term, inputs, corpus_graph, options)}."]
            ranks, lines = Counter[str](), []
            for row in rows:
                ranks[row.category] += 1
                if fold_name(row.entity) == fold_name(term):
                    lines.append(f"{row.category}: suggestion {ranks[row.category]}.")
            return ["It is a candidate.", *(lines or [f"{name} did not pick it in {options.iterations} iterations."])]

        return Suggestions(rows, name, self._overrides, graph, explain)

    def _run(self, task: Task, inputs: SuggestionInput) -> Expansion:
        method, config = self._method, self._config
        if Input.CORPUS in method.inputs:
            text = inputs.corpus.text
            task = replace(
                task,
                corpus=Corpus.from_graph(
                    task.graph, text.tokens, text.find_mentions(task.graph.entities).remove_nested()
                ),
            )
        method.check_applies(task)
        if Input.VECTORS in method.inputs:
            task = replace(task, features=(features := load_features(task.graph, self._options.features or "corpus")))
            for note in features.notes:
                inputs.log(note)
        configured = ConfiguredMethod(MethodBundle(method), config)
        device = get_usable_device() if method.uses_gpu else "cpu"
        progress = show_progress(f"Running {method.name}", method.count_yields(task, config))
        return run_method(configured, task, self._options.random_seed, progress, device=device)


def _get_head_classes(inputs: SuggestionInput) -> tuple[int, ...]:
    """Return the word classes that may end a phrase: nouns, and any class that ends half of a category's members."""
    text, heads = inputs.corpus.text, set[int](NOUN_KINDS)
    mentions = group_mentions_by_name(text.find_mentions(inputs.review.all_members))
    for names in inputs.review.members.values():
        kinds = Counter(int(text.kinds[mentions[fold_name(name)][1][0] - 1]) for name in names)
        heads.update(kind for kind, count in kinds.items() if 2 * count >= len(names))
    return tuple(sorted(heads))


def _build_task(review: Review, finder: EntityFinder, options: ExpandOptions) -> Task:
    def find_entities(names: Iterable[str]) -> set[int]:
        return {entity for name in names for entity in finder.find_variants(name)}

    assigned, seed_entities = set[int](), {}
    for category, names in review.members.items():
        seed_entities[category] = tuple(sorted(find_entities(names) - assigned))
        assigned.update(seed_entities[category])
        if not seed_entities[category]:
            raise InputError(f"No member of {category} has a context of its own in the corpus, so it cannot grow.")
    rejected_by_category = {
        category: find_entities(review.rejected[category]) - assigned for category in review.members
    }
    rejected = (find_entities(review.junk) - assigned) | set.intersection(*rejected_by_category.values())
    return Task(
        finder.graph,
        seed_entities,
        iterations=options.iterations,
        picks_per_iteration=options.picks_per_iteration,
        rejected=tuple(sorted(rejected)),
        withheld=tuple(sorted(find_entities(review.withheld) - assigned - rejected)),
        ruled_out={category: tuple(sorted(entities - rejected)) for category, entities in rejected_by_category.items()},
    )


def _explain_exclusion(term: str, inputs: SuggestionInput, corpus_graph: CorpusGraph, options: ExpandOptions) -> str:
    if len(inputs.corpus.text.find_mentions([term]).starts) < corpus_graph.min_count:
        return f"a candidate needs {corpus_graph.min_count} mentions, which --min-count changes"
    limit = options.max_candidates or MAX_CANDIDATES
    if limit <= len(corpus_graph.graph.entities) or any("most frequent" in note for note in corpus_graph.notes):
        return f"it is not among the {limit:,} most frequent whole phrases, which --max-candidates changes"
    return (
        "it was not read as a whole phrase often enough, or it shares no pattern with another. Without -m it may be one"
    )
