"""The shared suite over every registered method, and proof that each of its checks can fail."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest

from harness.registry.serialization import MethodBundle
from harness.running.conformance import CHECKS, check_method
from harness_methods.contract import Method, Pick, Preparation, Range, SkippedError
from harness_methods.lexicon import Lexicon
from harness_methods.registry import get_built_in_methods
from methods.chat_endpoint import make_reply

EXPECTED_SKIPS = {
    "llm": "name an endpoint",
    "probe": "probe.model=DIRECTORY",
    "genexpan": "genexpan.model=NAME",
    "probexpan": "probexpan.model=DIRECTORY",
    "cgexpan": "cgexpan.model=DIRECTORY",
}
"""The methods that cannot run offline with their defaults, and why. With `offline_settings` each of them must run."""


def get_failures(method):
    return {name: failure for name, failure in check_method(MethodBundle(method)) if failure}


@pytest.fixture
def offline_settings(request, name):
    """The config fields that give the method `name` a local model, endpoint or external corpus."""
    if name == "llm":
        endpoint = request.getfixturevalue("endpoint")
        endpoint.reply = make_reply("Oslo\nAtlantis\nwolf\nrice\nsheep")
        return {"url": f"http://127.0.0.1:{endpoint.server_port}/v1", "model": "tiny"}
    if name in EXPECTED_SKIPS:
        return {"model": request.getfixturevalue("causal_model" if name == "genexpan" else "model")}
    if getattr(get_built_in_methods()[name].config, "external", ()):
        return {"external": ("synthetic:entities=200",)}
    return {}


@pytest.mark.parametrize("name", get_built_in_methods())
def test_every_method_conforms(name, offline_settings):
    method = get_built_in_methods()[name]
    if offline_settings:
        method = replace(method, quick={**method.quick, **offline_settings})
    assert get_failures(method) == {}


@pytest.mark.parametrize("name", EXPECTED_SKIPS)
def test_method_without_its_model_is_skipped(name):
    with pytest.raises(SkippedError, match=EXPECTED_SKIPS[name]):
        get_failures(get_built_in_methods()[name])


@pytest.mark.parametrize("name", get_built_in_methods())
def test_every_method_has_metadata(name):
    method = get_built_in_methods()[name]
    assert method.summary
    assert method.citation
    assert method.search_space


@dataclass(frozen=True)
class Config:
    size: int = 1


def pick_alphabetically(task, config, runtime):
    lexicon = Lexicon(task)
    for _ in range(task.iterations):
        lexicon.promote(np.zeros(lexicon.members.shape))
        yield lexicon.picks


def pick_seed_entity(task, config, runtime):
    yield [Pick(next(iter(task.seed_entities.values()))[0], 0, 1)]


def ignore_rejections(task, config, runtime):
    yield from pick_alphabetically(replace(task, rejected=()), config, runtime)


def pick_by_call_count(task, config, runtime, calls=itertools.count()):  # noqa: B008
    yield [Pick(int(np.flatnonzero(~task.excluded_mask())[next(calls) % 2]), 0, 1)]


def pick_randomly(task, config, runtime):
    yield [Pick(int(runtime.rng.choice(np.flatnonzero(~task.excluded_mask()))), 0, 1)]


def index_past_candidates(task, config, runtime):
    free = np.flatnonzero(~task.excluded_mask())
    yield [Pick(int(free[slot]), 0, 1) for slot in range(task.picks_per_iteration)]


def pick_for_second_category(task, config, runtime):
    yield [Pick(int(np.flatnonzero(~task.excluded_mask())[0]), 1, 1)]


def log_contrastive_reward(task, config, runtime):
    runtime.log(reward=1 - 1 / len(task.categories))
    yield from pick_alphabetically(task, config, runtime)


def raise_skipped_error(task, config, runtime):
    raise SkippedError("install the model")


VALID_METHOD = Method(name="plain", summary="", expand=pick_alphabetically, config=Config())


def test_valid_method_passes_every_check():
    assert check_method(MethodBundle(VALID_METHOD)) == [(name, None) for name in CHECKS]


@pytest.mark.parametrize(
    ("changes", "check", "message"),
    [
        ({"search_space": {"sise": Range(1, 2)}}, "budgets and search space fit the config", "sise"),
        ({"expand": pick_seed_entity}, "no duplicate, seed entity or pick over the quota", "seed entity"),
        ({"expand": lambda *_: iter(())}, "no duplicate, seed entity or pick over the quota", "picked nothing"),
        ({"expand": pick_by_call_count}, "repeatable", "two expansions"),
        ({"expand": pick_randomly, "deterministic": True}, "repeatable", "declared deterministic"),
        ({"expand": ignore_rejections}, "no rejected or withheld entity", "rejected"),
        ({"expand": index_past_candidates}, "clean stop when candidates run out", "IndexError"),
        ({"expand": log_contrastive_reward}, "one category", "reward is always exactly 0"),
        ({"expand": pick_for_second_category}, "one category", "no category 1"),
    ],
)
def test_failed_check_reports_cause(changes, check, message):
    assert message in get_failures(replace(VALID_METHOD, **changes))[check]


def test_single_category_check_respects_needs_rivals():
    assert get_failures(replace(VALID_METHOD, expand=log_contrastive_reward, needs_rivals=True)) == {}
    unflagged = replace(get_built_in_methods()["bootstrapgan-no-pretrain"], needs_rivals=False)
    assert "needs_rivals=True" in get_failures(unflagged)["one category"]


def test_prepared_arrays_reach_the_method():
    def expand(task, config, runtime):
        yield [Pick(int(runtime.prepared["free"][0]), 0, 1)]

    def prepare(task, config):
        return Preparation("", lambda: {"free": np.flatnonzero(~task.excluded_mask())})

    assert get_failures(replace(VALID_METHOD, expand=expand, prepare=prepare)) == {}


def test_skipped_method_raises_skipped_error():
    with pytest.raises(SkippedError, match="install the model"):
        get_failures(replace(VALID_METHOD, expand=raise_skipped_error))
