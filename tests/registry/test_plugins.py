import os
import re
from dataclasses import replace

import pytest

from harness import Choice, InputError, Range, get_method
from harness.registry.plugins import check_definition, load_methods
from running.support import ROOT, STUB_PLUGIN, run_command

EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "own-method.md").read_text(), re.S)[1]


def test_entry_point_adds_its_methods(tmp_path):
    (tmp_path / "lab_methods.py").write_text(EXAMPLE)
    (tmp_path / "lab-1.0.dist-info").mkdir()
    (tmp_path / "lab-1.0.dist-info" / "METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    (tmp_path / "lab-1.0.dist-info" / "entry_points.txt").write_text(
        "[ese_harness.methods]\nlab = lab_methods\nbroken = absent_module\n"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = run_command(
        "run", "-m", "overlap", "-d", "synthetic", "--inline", "--out", tmp_path / "out", env=environment
    )
    assert result.returncode == 0 and "overlap on synthetic, repeat 0: done" in result.stdout
    assert "entry point broken = absent_module failed to load" in result.stderr


def test_check_fails_method_with_duplicate_picks(tmp_path):
    (tmp_path / "overlap.py").write_text(EXAMPLE.replace("yield lexicon.picks", "yield lexicon.picks * 2"))
    result = run_command("check", "overlap", "--plugin", tmp_path / "overlap.py")
    assert result.returncode == 1 and re.search("FAIL.*already in that category", result.stdout)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("X = 1\nraise KeyError('oops')", r"mine\.py, line 2 failed to load: KeyError"),
        ("def f(:", "SyntaxError"),
        ("X = 1", "defines no methods"),
        (EXAMPLE.replace('"overlap"', '"gmr"'), "Two methods are named 'gmr'"),
        (EXAMPLE.replace('"overlap"', '"a,b"'), "may hold only letters"),
        (EXAMPLE.replace("config=Config()", "config=Config"), "an instance of a frozen dataclass"),
        (EXAMPLE.replace('{"damping"', '{"dumping"'), "dumping, which its config does not have"),
    ],
    ids=range(7),
)
def test_invalid_plugin_error_names_cause(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        load_methods([tmp_path / "mine.py"])


def test_choice_takes_several_values_or_one_collection():
    assert Choice(32, 64) == Choice((32, 64)) == Choice([32, 64]) == Choice(options=range(32, 65, 32))
    assert (Choice("relu").options, Choice((1, 2), (3,)).options) == (("relu",), ((1, 2), (3,)))


@pytest.mark.parametrize("domain", [[0.1, 0.2], Choice([]), Range(2, 1), Range(0, 1, log=True)], ids=repr)
def test_invalid_search_domain_error_names_the_field(domain):
    with pytest.raises(InputError, match=r"basilisk has pool_size=.*Expected harness\.Choice"):
        check_definition(replace(get_method("basilisk"), search_space={"pool_size": domain}))


def test_duplicate_plugin_path_is_loaded_once():
    assert "probe-cpu" in load_methods([STUB_PLUGIN, STUB_PLUGIN.parent / ".." / "plugins" / STUB_PLUGIN.name])


def test_check_names_the_file_and_line_of_an_error(tmp_path):
    (tmp_path / "overlap.py").write_text(
        EXAMPLE.replace("        yield lexicon", "        task.categories[1]\n        yield lexicon")
    )
    result = run_command("check", "overlap", "--plugin", tmp_path / "overlap.py")
    assert re.search(r"FAIL  one category: .*overlap\.py, line \d+: IndexError", result.stdout)
