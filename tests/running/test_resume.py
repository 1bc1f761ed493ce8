"""Which trials are rerun and which are reused. These tests run inline, since the plan is the same on Ray."""

from dataclasses import replace

import pytest

import harness
from harness.options import BUDGETS
from harness.registry.plugins import find_method
from harness.running.planning import planner
from harness.running.planning.planner import plan_run
from harness_datasets.catalog import load_dataset
from harness_datasets.dataset import Gold
from harness_datasets.support.errors import InputError, UnavailableError
from running.support import SMALL_DATASET, STUB_PLUGIN, build_options, load_picks, run


def test_only_missing_trials_run(tmp_path):
    assert run(tmp_path, "probe-cpu", "basilisk", repeats=2, inline=True).statuses == {"done": 3}
    assert not run(
        tmp_path, "basilisk", "PROBE_CPU", repeats=2, datasets=[SMALL_DATASET, SMALL_DATASET.upper()]
    ).statuses
    more = plan_run(build_options(tmp_path, "basilisk", "probe-cpu", repeats=4, overrides={"fault": ""}))
    assert [(job.setting.method, repeat) for job, repeat in more.missing] == [("probe-cpu", 2), ("probe-cpu", 3)]


@pytest.mark.parametrize(
    "change",
    [
        {"datasets": [f"{SMALL_DATASET},noise=0.2"]},
        {"seed_entities": "random"},
        {"iterations": 6},
        {"picks_per_iteration": 3},
        {"seed_count": 3},
        {"overrides": {"fault": "other"}},
        {"tuned_on": {"probe-cpu": ["abc"]}},
    ],
    ids=str,
)
def test_changed_option_invalidates_stored_record(tmp_path, change):
    run(tmp_path, "probe-cpu", inline=True)
    assert len(plan_run(build_options(tmp_path, "probe-cpu", **change)).missing) == 1


@pytest.mark.parametrize("part", ["graph", "gold", "seed_entities"])
def test_changed_data_under_the_same_name_is_run_again(tmp_path, monkeypatch, part):
    run(tmp_path, "probe-cpu", inline=True)
    dataset = load_dataset(SMALL_DATASET)
    changed = {
        "graph": replace(dataset.graph, counts=dataset.graph.counts * 2),
        "gold": Gold({name: members | {0} for name, members in dataset.gold.members.items()}),
        "seed_entities": {name: seeds[1:] for name, seeds in dataset.seed_entities.items()},
    }
    monkeypatch.setattr(planner, "load_dataset", lambda _: replace(dataset, **{part: changed[part]}))
    assert len(plan_run(build_options(tmp_path, "probe-cpu")).missing) == 1


def test_changed_vectors_rerun_only_the_methods_that_take_them(tmp_path):
    vectors, entity = tmp_path / "vectors.txt", load_dataset(SMALL_DATASET).graph.entities[0]
    vectors.write_text(f"{entity} 1.0 0.5\nother 0.5 0.5\n")
    arguments = (tmp_path / "out", "probe-cpu", "probe-vectors")
    run(*arguments, features=str(vectors), inline=True)
    vectors.write_text(f"{entity} 2.25 0.5\nother 0.5 0.5\n")
    assert [job.setting.method for job, _ in plan_run(build_options(*arguments, features=str(vectors))).missing] == [
        "probe-vectors"
    ]


def test_the_order_of_a_seed_file_changes_nothing(tmp_path):
    dataset, path = load_dataset(SMALL_DATASET), tmp_path / "seeds.csv"
    rows = [f"{name},{dataset.graph.entities[e]}\n" for name, seeds in dataset.seed_entities.items() for e in seeds[:3]]
    keys = []
    for ordered in (rows, rows[::-1], rows[1:]):
        path.write_text("category,entity\n" + "".join(ordered))
        keys.append(plan_run(build_options(tmp_path, "probe-cpu", seed_entities=str(path))).list_keys())
    assert keys[0] == keys[1] != keys[2]


def test_every_method_gets_the_same_random_seed_entities(tmp_path):
    records = run(tmp_path, "probe-cpu", "basilisk", seed_entities="random", repeats=2, inline=True).load_records()
    drawn = {(record.setting.method, record.repeat): record.seed_entities for record in records}
    assert drawn["basilisk", 0] == drawn["probe-cpu", 0] != drawn["probe-cpu", 1] == drawn["basilisk", 1]


@pytest.mark.parametrize(("fault", "status"), [("raise", "error"), ("hang", "timeout")])
def test_a_failure_is_not_cached(tmp_path, fault, status):
    for _ in range(2):
        outcome = run(tmp_path, "probe-cpu", overrides={"fault": fault}, timeout=0.5, inline=True)
        assert (outcome.statuses, outcome.failure_count) == ({status: 1}, 1)


def test_a_preparation_is_computed_once_and_only_for_missing_trials(tmp_path, notes):
    for _ in range(2):
        run(tmp_path, "probe-prepared", repeats=3, overrides={"notes": str(notes)}, inline=True)
    assert (len(list(notes.glob("*.computed"))), len(load_picks(tmp_path))) == (1, 3)


def test_unavailable_data_is_recorded_and_other_trials_run(tmp_path, monkeypatch):
    def raise_unavailable(*_):
        raise UnavailableError("no network")

    monkeypatch.setattr(planner, "load_features", raise_unavailable)
    monkeypatch.setattr(
        planner, "load_dataset", lambda name: raise_unavailable() if name == "conll" else load_dataset(name)
    )
    outcome = run(tmp_path, "probe-cpu", "probe-vectors", datasets=["conll", SMALL_DATASET], inline=True)
    assert {(r.setting.method, r.setting.dataset): r.status for r in outcome.load_records()} == {
        ("probe-cpu", SMALL_DATASET): "done",
        ("probe-cpu", "conll"): "unavailable",
        ("probe-vectors", SMALL_DATASET): "unavailable",
        ("probe-vectors", "conll"): "unavailable",
    }
    assert outcome.failure_count == 3


def test_a_method_with_no_shorter_schedule_is_not_run_again_for_another_budget(tmp_path):
    scheduled = replace(find_method("probe-cpu", [STUB_PLUGIN]), name="scheduled", quick={"fault": "short"})
    ran = [run(tmp_path, "basilisk", scheduled, budget=budget, inline=True).statuses["done"] for budget in BUDGETS]
    assert ran == [2, 0, 1]
    assert set(harness.leaderboard(tmp_path, budget="quick")["name"]) == {"basilisk", "scheduled (quick)"}
    assert set(harness.leaderboard(tmp_path, budget="standard")["name"]) == {"basilisk", "scheduled"}


def test_seed_entities_accept_mapping_and_smaller_draws_are_subsets(tmp_path):
    def get_seeds(**changes):
        return plan_run(build_options(tmp_path, "basilisk", **changes)).missing[0].job.seed_entity_names

    two, five, default = (get_seeds(seed_entities="random", seed_count=count) for count in (2, 5, None))
    assert all(len(two[name]) == 2 and set(two[name]) < set(five[name]) < set(default[name]) for name in default)
    assert get_seeds(seed_count=3) == {name: names[:3] for name, names in get_seeds().items()}
    leaderboard = harness.run("basilisk", SMALL_DATASET, seed_entities=two, out=tmp_path, inline=True, quiet=True)
    assert leaderboard[["seed_count", "n"]].values.tolist() == [[2, 1]]
    for changes, message in [
        ({"seed_count": 11}, "has 10 seed entities"),
        ({"seed_entities": {"category1": ["x"]}}, "Nearest"),
    ]:
        with pytest.raises(InputError, match=message):
            get_seeds(**changes)


@pytest.mark.parametrize("seed_entities", ["fixed", "random"])
def test_dry_run_counts_repeats_that_it_does_not_build(tmp_path, monkeypatch, seed_entities):
    monkeypatch.setattr(planner, "MIN_DRY_RUN_REPEATS", 2)
    run(tmp_path, "probe-cpu", repeats=3, seed_entities=seed_entities, inline=True)
    runs = [build_options(tmp_path, "probe-cpu", repeats=count, seed_entities=seed_entities) for count in (900, 500)]
    plan = plan_run(*runs, is_dry_run=True)
    assert (len(plan.stored), len(plan.missing)) == (3, 897)
