from dataclasses import dataclass
from typing import Literal

import pytest

from harness import InputError, Method
from harness.protocols.protocol_files import merge_protocol_options
from harness.protocols.selection import select_methods
from harness.registry.configs import parse_assignments, resolve_config
from running.support import ROOT, STUB_PLUGIN, build_options


@dataclass(frozen=True)
class Config:
    steps: int = 100
    rate: float = 0.1
    widths: tuple[int, ...] = (8,)
    mode: Literal["fast", "slow"] = "fast"
    label: str = ""
    cap: int | None = 3
    shuffle: bool = True

    def __post_init__(self):
        if self.steps < 1:
            raise ValueError("steps must be 1 or more")


METHOD = Method(
    name="toy",
    summary="",
    expand=iter,
    config=Config(),
    quick={"steps": 5},
    per_dataset={"conll": {"steps": 50, "rate": 0.5}},
)


def test_config_precedence_is_dataset_then_budget_then_user():
    assert resolve_config(METHOD, "paper", "conll:fraction=0.5") == Config(steps=50, rate=0.5)
    assert resolve_config(METHOD, "quick", "conll") == Config(steps=5, rate=0.5)
    assert resolve_config(METHOD, "quick", "muc4", {"steps": "7"}) == Config(steps=7)


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("rate=1e-3", Config(rate=0.001)),
        (" Steps = 12 ", Config(steps=12)),
        ("widths=1,2", Config(widths=(1, 2))),
        ("widths=[1, 2]", Config(widths=(1, 2))),
        ("widths=4", Config(widths=(4,))),
        ("label=007", Config(label="007")),
        ("label=null", Config(label="null")),
        ("cap=null", Config(cap=None)),
        ("cap=None", Config(cap=None)),
        ("shuffle=False", Config(shuffle=False)),
        ("mode=slow", Config(mode="slow")),
    ],
)
def test_a_value_takes_its_fields_type(assignment, expected):
    assert resolve_config(METHOD, overrides=parse_assignments([assignment])) == expected


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("stps=3", "Did you mean steps"),
        ("steps=1.5", "toy.steps cannot be '1.5'"),
        ("steps=yes", "toy.steps cannot be 'yes'"),
        ("steps=0", "steps must be 1 or more"),
        ("rate=nan", "finite"),
        ("mode=medium", "'fast' or 'slow'"),
        ("steps", "has no value"),
    ],
)
def test_invalid_override_raises_input_error(assignment, message):
    with pytest.raises(InputError, match=message):
        resolve_config(METHOD, overrides=parse_assignments([assignment]))


def test_override_applies_only_to_methods_with_that_field(tmp_path):
    overrides = {"probe-gpu.fault": "b", "fault": "a", "steps": 3, "probe-vectors.fault": "not selected"}
    selected = select_methods(build_options(tmp_path, "probe-cpu,probe-gpu", METHOD, overrides=overrides))
    assert {each.method.name: each.overrides for each in selected} == {
        "probe-cpu": {"fault": "a"},
        "probe-gpu": {"fault": "b"},
        "toy": {"steps": 3},
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"repeats": 0}, "--repeats must be from 1"),
        ({"timeout": float("nan")}, "--timeout"),
        ({"budget": "qick"}, "Did you mean quick"),
        ({"inline": True, "address": "auto"}, "cannot go with --address"),
        ({"overrides": {"falt": 1}}, "Did you mean fault"),
        ({"overrides": {"probe-cpo.fault": 1}}, "Did you mean probe-cpu"),
    ],
)
def test_invalid_option_raises_input_error(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        select_methods(build_options(tmp_path, "probe-cpu", **changes))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_command_line_overrides_protocol_file(tmp_path, encoding):
    (tmp_path / "seeds.csv").touch()
    text = (
        f"Method: probe-cpu\r\nplugin: {STUB_PLUGIN}\r\ndatasets: [conll, 'muc4:fraction=0.2']\r\nrepeats: 7\r\n"
        "picks-per-iteration: 5\r\nseed_entities: seeds.csv\r\ntimeout:\r\n"
        "config:\r\n  probe-cpu: {fault: nan, notes: here}\r\ntuned_on: [abc]\r\n"
    )
    (tmp_path / "p.yaml").write_bytes(text.encode(encoding))
    parsed = merge_protocol_options(tmp_path / "p.yaml", repeats=2, budget=None, overrides={"fault": "raise"})
    assert (parsed.repeats, parsed.picks_per_iteration, parsed.budget, parsed.timeout) == (2, 5, "paper", None)
    assert (parsed.datasets, parsed.seed_entities) == (["conll", "muc4:fraction=0.2"], str(tmp_path / "seeds.csv"))
    [selected] = select_methods(parsed)
    assert (selected.overrides, selected.tuned_on) == ({"fault": "raise", "notes": "here"}, ["abc"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no options"),
        (b"repets: 3", "Did you mean repeats"),
        (b"repeats: many", "repeats cannot be 'many'"),
        (b"repeats: 3\nrepeats: 4", "line 2: repeats is given twice"),
        (b"methods: [gmr\nrepeats: 3", "line 2"),
        (b"config: [gmr]", "config cannot be"),
        (b"\xff\x00\x01", "not text"),
        (b"out: !!python/object/apply:os.getcwd []", "line 1"),
    ],
)
def test_invalid_protocol_error_names_file_and_cause(tmp_path, content, message):
    (tmp_path / "p.yaml").write_bytes(content)
    with pytest.raises(InputError, match=f"p.yaml.*{message}"):
        merge_protocol_options(tmp_path / "p.yaml")


@pytest.mark.parametrize("path", sorted((ROOT / "protocols").glob("*.yaml")), ids=lambda path: path.name)
def test_each_committed_protocol_is_valid_and_documented(path):
    parsed = merge_protocol_options(path)
    assert [each.method.name for each in select_methods(parsed)] == sorted(parsed.methods)
    assert f"protocols/{path.name}" in (ROOT / "docs" / "protocols.md").read_text()
