"""Tests what a trial key covers, and that workers run the code that was hashed."""

import importlib
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import pytest

import harness
from harness.registry.plugins import find_method
from harness.registry.serialization import MethodBundle
from harness_methods.registry import get_built_in_methods
from running.support import ROOT, SMALL_DATASET, start_shared_ray

PLUGIN = """
from dataclasses import dataclass
from harness import Lexicon, Method
import utils

@dataclass(frozen=True)
class Config:
    size: int = 1

def sign():
    return utils.SIGN

def expand(task, config, runtime):
    links, lexicon = task.graph.adjacency, Lexicon(task)
    for _ in range(task.iterations):
        lexicon.promote(sign() * ((lexicon.members @ links) @ links.T / (links.sum(axis=1) + 5)))
        yield lexicon.picks

METHODS = [Method(name="mine", summary="", citation="Doe", expand=expand, config=Config(), deterministic=True)]
"""
LATE_IMPORT_PLUGIN = PLUGIN.replace("import utils\n", "").replace(
    "    return utils.SIGN", "    import utils\n    return utils.SIGN"
)
POSITIVE_SIGN_SCORE, NEGATIVE_SIGN_SCORE = 93.2, 3.4


def write_plugin(directory, mine=PLUGIN, utils="SIGN = 1", **others):
    directory.mkdir(exist_ok=True)
    for name, text in {"mine": mine, "utils": utils, **others}.items():
        (directory / f"{name}.py").write_text(text)
    return directory / "mine.py"


def compute_code_hash(directory, **files):
    return MethodBundle(find_method("mine", [write_plugin(directory, **files)])).digest


def run_and_get_scores(methods, out, **options):
    board = harness.run(methods, "synthetic", out=out, quiet=True, **options)
    assert not board["missing"].any(), board["missing"].tolist()
    return board.sort_values("name")["score"].round(1).tolist()


@pytest.fixture(scope="module")
def ray_session(scratch_cache):
    with start_shared_ray(cpus=1, gpus=0):
        yield


@pytest.mark.parametrize(
    "files",
    [
        {"mine": '"""About."""' + PLUGIN.replace("utils.SIGN", "(\n  utils.SIGN  # the direction\n)")},
        {"mine": PLUGIN.replace("Doe", "Doe (2020)").replace('summary=""', 'summary="Mine"')},
        {"mine": PLUGIN + "def unused(): pass\nif __name__ == '__main__':\n    print(1)"},
        {"utils": "SIGN = (1)\nOTHER = 2", "unrelated": "X = 1"},
    ],
    ids=["layout", "citation", "unused code", "unused values"],
)
def test_key_ignores_irrelevant_edits(tmp_path, files):
    assert compute_code_hash(tmp_path / "a") == compute_code_hash(tmp_path / "b", **files)


@pytest.mark.parametrize(
    ("mine", "utils"),
    [
        (PLUGIN, "SIGN = {}"),
        (LATE_IMPORT_PLUGIN, "SIGN = {}"),
        (PLUGIN, "import numpy\nSIGN = 1\nnumpy.seterr(all='warn' if {} == 1 else 'ignore')\nnumpy.seterr(all='warn')"),
        (PLUGIN, "import numpy\nSIGN = numpy.full(3, {})"),
        (PLUGIN.replace("SIGN", "SIGN()"), "import functools\n@functools.cache\ndef SIGN(): return {}"),
        (PLUGIN.replace("SIGN", "SIGN()"), "def SIGN(value={}): return value"),
        (PLUGIN.replace("SIGN", "SIGN()"), "SIGN = [lambda: 0, lambda: 1, lambda: 2][{}]"),
        (PLUGIN.replace("SIGN", "SIGN.get"), "class S:\n    @property\n    def get(self): return {}\nSIGN = S()"),
        (PLUGIN.replace("SIGN", "SIGN.value"), "import enum\nclass S(enum.Enum):\n    A = {}\nSIGN = S.A"),
        (PLUGIN.replace("SIGN", "SIGN().a"), "import typing\nclass SIGN(typing.NamedTuple):\n    a: int = {}"),
        (PLUGIN.replace("SIGN", "SIGN().get(0)"), "class SIGN[T]:\n    def get[U](self, u: U) -> T: return {}"),
        (PLUGIN.replace("SIGN", "SIGN()"), "N = {}\ndef SIGN():\n    def f(a: N): pass\n    return f.__annotations__"),
        (PLUGIN.replace("SIGN", "SIGN()"), "N = {}\ndef SIGN():\n    class C: a: N\n    return C.__annotations__"),
        (PLUGIN.replace("utils.SIGN", "getattr(utils, 'SIGN')"), "SIGN = {}"),
        (PLUGIN, "import torch\nSIGN = torch.nn.Linear(1, 1, bias=False)\nSIGN.weight.data.fill_(1 * {})"),
    ],
    ids=range(15),
)
def test_key_covers_reachable_values(tmp_path, mine, utils):
    one, again, two = (compute_code_hash(tmp_path / "a", mine=mine, utils=utils.format(value)) for value in (1, 1, 2))
    assert one == again != two


LAZILY_ANNOTATED = """
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
if TYPE_CHECKING:
    from torch import Tensor

class Sign(NamedTuple):
    value: int
    other: Tensor | None = None

@dataclass
class Box[T]:
    item: T
    later: Box | Tensor | None = None

def SIGN() -> Tensor:
    def inner(box: Box[Tensor]) -> Tensor:
        return box.item.value
    return inner(Box(Sign(1)))
"""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
@pytest.mark.slow
def test_unresolvable_annotations_affect_neither_worker_nor_key(ray_session, tmp_path):
    files = {"mine": PLUGIN.replace("SIGN", "SIGN()"), "utils": LAZILY_ANNOTATED}
    assert run_and_get_scores("mine", tmp_path / "out", plugins=[write_plugin(tmp_path / "a", **files)]) == [
        POSITIVE_SIGN_SCORE
    ]
    assert compute_code_hash(tmp_path / "a", **files) == compute_code_hash(tmp_path / "b", **files)


def test_key_covers_closure_and_partial_values(tmp_path):
    base = find_method("mine", [write_plugin(tmp_path)])

    def expand_with_sign(task, config, runtime, sign):
        links, lexicon = task.graph.adjacency, harness.Lexicon(task)
        for _ in range(task.iterations):
            lexicon.promote(sign * ((lexicon.members @ links) @ links.T / (links.sum(axis=1) + 5)))
            yield lexicon.picks

    def make_closure(sign):
        return lambda *arguments: expand_with_sign(*arguments, sign)

    for wrap in (make_closure, lambda sign: partial(expand_with_sign, sign=sign)):
        found = [
            run_and_get_scores(replace(base, expand=wrap(sign)), tmp_path / "out", inline=True) for sign in (1, -1)
        ]
        assert found == [[POSITIVE_SIGN_SCORE], [NEGATIVE_SIGN_SCORE]]


@pytest.mark.parametrize("finder", ["importlib.import_module('utils').SIGN", "eval('1')", "next(ENDLESS)"])
def test_unhashable_code_reruns_with_reason(tmp_path, capsys, finder):
    mine = "import importlib\nENDLESS = (1 for _ in iter(int, 1))" + PLUGIN.replace("utils.SIGN", finder)
    for _ in range(2):
        harness.run("mine", SMALL_DATASET, plugins=[write_plugin(tmp_path, mine)], out=tmp_path / "out", inline=True)
        output = capsys.readouterr().out
        assert (
            "1 trial to run" in output and "mine is run afresh by every command, because" in output and "done" in output
        )


@pytest.mark.parametrize("inline", [True, False], ids=["inline", "ray"])
@pytest.mark.parametrize("mine", [PLUGIN, LATE_IMPORT_PLUGIN], ids=["early", "late"])
def test_plugins_with_same_module_name_are_isolated(ray_session, tmp_path, mine, inline):
    files = [
        write_plugin(tmp_path / "a", mine),
        write_plugin(tmp_path / "b", mine.replace('"mine"', '"other"'), "SIGN = -1"),
    ]
    assert run_and_get_scores(["mine", "other"], tmp_path / "out", plugins=files, inline=inline) == [
        POSITIVE_SIGN_SCORE,
        NEGATIVE_SIGN_SCORE,
    ]
    assert "utils" not in sys.modules


def test_key_covers_file_read_on_import(ray_session, tmp_path):
    file = write_plugin(
        tmp_path, utils="import pathlib\nSIGN = int(pathlib.Path(__file__).with_name('sign').read_text())"
    )
    for sign, expected in (("1", POSITIVE_SIGN_SCORE), ("-1", NEGATIVE_SIGN_SCORE)):
        (tmp_path / "sign").write_text(sign)
        assert run_and_get_scores("mine", tmp_path / "out", plugins=[file]) == [expected]


@pytest.mark.parametrize("inline", [True, False], ids=["inline", "ray"])
def test_notebook_runs_loaded_version_of_edited_module(ray_session, tmp_path, monkeypatch, inline):
    def write_helper(sign):
        (tmp_path / "nb_helper.py").write_text(f"FACTOR = 1\ndef sign():\n    return FACTOR * {sign}\n")

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.delitem(sys.modules, "nb_helper", raising=False)
    write_helper(1)
    cell = {"__name__": "__main__"}
    exec(PLUGIN.replace("import utils", "import nb_helper").replace("utils.SIGN", "nb_helper.sign()"), cell)
    run = partial(run_and_get_scores, cell["METHODS"], inline=inline)
    assert run(tmp_path / "out") == [POSITIVE_SIGN_SCORE]
    write_helper(-1)
    assert run(tmp_path / "edited, not reloaded") == [POSITIVE_SIGN_SCORE]
    importlib.reload(cell["nb_helper"])
    assert run(tmp_path / "out") == [NEGATIVE_SIGN_SCORE]
    cell["nb_helper"].FACTOR = -1
    assert run(tmp_path / "patched") == [POSITIVE_SIGN_SCORE]


def run_in_subprocess(code, root=ROOT):
    paths = [str(root / part) for part in ("", "methods", "datasets")]
    prelude = f"import sys; sys.path[:0] = {paths}\nfrom harness.registry.serialization import MethodBundle\n"
    return subprocess.check_output([sys.executable, "-B", "-c", prelude + code], text=True).split()


def test_unchanged_cell_has_the_same_key_after_a_restart():
    cell = PLUGIN.replace("import utils", "WORDS = {'a', 'b', 'c'}").replace("utils.SIGN", "len(WORDS)")
    code = "exec(compile({!r}, {!r}, 'exec')); print(MethodBundle(METHODS[0]).digest)"
    first, second = (run_in_subprocess(code.format(cell, name)) for name in ("<cell 1>", "<cell 7>"))
    assert first == second


def test_project_edit_changes_only_dependent_method_hashes(tmp_path):
    code = (
        "from harness_methods.registry import get_built_in_methods\n"
        "bundles = [MethodBundle(get_built_in_methods()[name]) for name in ('gmr', 'basilisk', 'probe', 'gbn')]\n"
        "print(*(each.digest for each in bundles), bundles[-1].preparation_digest, 'torch' in sys.modules)"
    )

    def edit_and_compare_hashes(old, new):
        [file] = [file for file in tmp_path.rglob("*.py") if old in file.read_text()]
        file.write_text(file.read_text().replace(old, new))
        history.append(run_in_subprocess(code, tmp_path))
        return [before != after for before, after in zip(*history[-2:], strict=True)][:-1]

    for part in ("harness", "methods", "datasets"):
        shutil.copytree(ROOT / part, tmp_path / part, ignore=shutil.ignore_patterns("__pycache__"))
    history = [run_in_subprocess(code, tmp_path)]
    assert history[0] == run_in_subprocess(code) and history[0][-1] == "False"
    assert not any(edit_and_compare_hashes("Thelen and Riloff (2002)", "Thelen & Riloff (2002)"))
    assert edit_and_compare_hashes("def compute_purity(", "def compute_purity(unused=0, /, *more, ") == [
        True,
        False,
        False,
        False,
        False,
    ]
    assert edit_and_compare_hashes("def standardize_columns(", "def standardize_columns(unused, ")[:3] == [
        False,
        False,
        True,
    ]
    assert edit_and_compare_hashes("use_schedule=True", "use_schedule=False") == [False, False, False, True, True]


def test_worker_with_other_code_refuses_the_trial():
    bundle = MethodBundle(get_built_in_methods()["gmr"])
    assert pickle.loads(pickle.dumps(bundle)).method.name == "gmr"
    bundle._project_hashes["harness_methods.lexicon"] = "another"
    assert "copy of harness_methods.lexicon is not the driver's" in bundle.get_serialization_error()


@pytest.mark.parametrize("inline", [True, False])
def test_key_covers_file_read_during_trial(tmp_path, ray_session, inline):
    sign, log, out = tmp_path / "sign.txt", tmp_path / "calls.log", tmp_path / "out"
    body = f"    print(file=open({str(log)!r}, 'a'))\n    return int(open({str(sign)!r}).read())"
    options = {"plugins": [write_plugin(tmp_path, PLUGIN.replace("    return utils.SIGN", body))], "inline": inline}
    for value, expected, record_count in [
        (1, POSITIVE_SIGN_SCORE, 1),
        (1, POSITIVE_SIGN_SCORE, 1),
        (-1, NEGATIVE_SIGN_SCORE, 2),
        (-1, NEGATIVE_SIGN_SCORE, 2),
        (1, POSITIVE_SIGN_SCORE, 2),
    ]:
        sign.write_text(str(value))
        assert run_and_get_scores("mine", out, **options) == [expected]
        assert harness.leaderboard(out)["score"].round(1).tolist() == [expected]
        assert len(list(out.glob("records/*"))) == record_count
    assert not any(str(tmp_path) in path.read_text() for path in out.glob("records/*"))


@pytest.mark.parametrize("class_name", ["BootstrapGan", "Gbn", "BootstrapNet"])
def test_plugin_that_calls_a_built_in_network_is_identifiable(class_name):
    name = class_name.lower()
    network = getattr(importlib.import_module(f"harness_methods.{name}.model"), class_name)
    assert MethodBundle(replace(get_built_in_methods()[name], name="mine", expand=network)).uncacheable_reasons == []
