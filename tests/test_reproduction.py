import json
import shutil

import pytest

import harness
from running.support import SMALL_DATASET

PLUGIN = """
from dataclasses import dataclass
import harness
from package.signs import SIGN

API_KEY = "sk-0123456789abcdefghijklmnop"

@dataclass(frozen=True)
class Config:
    noise: float = 1.0
    path: str = ""

def expand(task, config, runtime):
    lexicon, edges = harness.Lexicon(task), task.graph.adjacency
    for _ in range(task.iterations):
        shared = (edges @ (edges.T @ lexicon.members.T)).T
        lexicon.promote(SIGN * shared + config.noise * runtime.rng.random(shared.shape))
        yield lexicon.picks

METHODS = [harness.Method(name="mine", summary="", expand=expand, config=Config())]
"""


@pytest.fixture
def plugin(write):
    write("code/package/__init__.py", "")
    write("code/package/signs.py", "SIGN = 1")
    return write("code/mine.py", PLUGIN)


@pytest.fixture
def store_trials(plugin, tmp_path):
    def store_trials(method="mine", dataset=SMALL_DATASET, **options):
        options = {"repeats": 2, "iterations": 2, "plugins": [plugin]} | options
        harness.run(method, dataset, out=tmp_path / "out", inline=True, quiet=True, **options)
        return tmp_path / "out"

    return store_trials


def read_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_stored_source_reproduces_a_row_after_the_plugin_is_deleted(store_trials, plugin, command):
    directory = store_trials(overrides={"noise": 30}, seed_entities="random")
    shutil.rmtree(plugin.parent)
    before = read_files(directory)
    source = read_files(next(directory.glob("sources/*")))
    assert source.keys() == {"mine.py", "package/__init__.py", "package/signs.py"}
    assert source["mine.py"].decode() == PLUGIN.replace("sk-0123456789abcdefghijklmnop", "REDACTED")
    output = command("reproduce", "mine", directory, "--run-stored-code", "--inline")
    assert "agree in 2 of 2 trials" in output and "the environment are the same" in output
    assert read_files(directory) == before


def test_stored_code_runs_only_on_request_and_only_if_unchanged(store_trials, tmp_path):
    directory = store_trials()
    next(directory.glob("sources/*/mine.py")).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(harness.InputError, match="add --run-stored-code"):
        harness.reproduce("mine", directory, inline=True)
    with pytest.raises(harness.InputError, match="edited after the run"):
        harness.reproduce("mine", directory, inline=True, run_stored_code=True)
    assert not (tmp_path / "ran").exists()


def test_other_code_and_other_versions_are_reported(store_trials, plugin, write, command):
    directory = store_trials()
    write("code/package/signs.py", "SIGN = -1")
    for path in directory.glob("records/*.json"):
        record = json.loads(path.read_text())
        record["environment"]["versions"]["numpy"] = "1.0"
        path.write_text(json.dumps(record))
    output = command("reproduce", "mine", directory, "--plugin", plugin, "--repeats", 1, "--inline", status=1)
    assert "agree in 0 of 1 trials" in output
    assert "Differs: numpy was 1.0" in output and "Differs: hash of the code" in output


def test_stored_config_wins_over_edited_defaults(store_trials, plugin):
    directory = store_trials()
    plugin.write_text(PLUGIN.replace("noise: float = 1.0", "noise: float = 100.0"))
    assert harness.reproduce("mine", directory, plugins=plugin, inline=True)["agrees"].tolist() == [True, True]


@pytest.mark.parametrize("options", [{"queries": 2, "iterations": 20}, {"seed_count": 2}, {"seed_entities": "file"}])
def test_built_in_method_is_reproduced_under_each_protocol(store_trials, write, options):
    dataset = harness.load_dataset(SMALL_DATASET)
    lines = [f"{name},{dataset.graph.entities[seeds[0]]}" for name, seeds in dataset.seed_entities.items()]
    seed_file = write("seeds.csv", "\n".join(["category,entity", *lines]))
    directory = store_trials("gmr", **options | ({"seed_entities": seed_file} if "seed_entities" in options else {}))
    seed_file.unlink()
    [trial] = harness.reproduce("gmr", directory, inline=True).to_dict("records")
    assert (trial["agrees"], trial["shared_picks"], trial["differences"]) == (True, 100, {})
    assert trial["score"] == trial["stored_score"] == pytest.approx(harness.leaderboard(directory)["score"][0])
    assert not (directory / "sources").exists()


def test_hashed_path_in_the_config_must_be_given_again(store_trials, plugin):
    directory, options = store_trials(overrides={"path": str(plugin)}), {"run_stored_code": True, "inline": True}
    with pytest.raises(harness.InputError, match="Give it with --set path="):
        harness.reproduce("mine", directory, **options)
    assert harness.reproduce("mine", directory, overrides={"path": str(plugin)}, **options)["agrees"].all()


def test_script_is_stored_and_its_method_can_be_passed(store_trials, write):
    script = write("script.py", PLUGIN.replace("from package.signs import SIGN", "SIGN = 1"))
    exec(compile(script.read_text(), script, "exec"), namespace := {"__name__": "__main__"})
    directory = store_trials(namespace["METHODS"], plugins=[])
    assert "def expand" in next(directory.glob("sources/*/__main__/*.py")).read_text()
    with pytest.raises(harness.InputError, match="No stored or installed plugin defines mine"):
        harness.reproduce("mine", directory, run_stored_code=True)
    assert harness.reproduce(namespace["METHODS"][0], directory, inline=True)["agrees"].all()


def test_version_option_prints_the_installed_version(command):
    assert command("--version").startswith("ese-harness 0.")
