import os
import string
import sys

import pytest
from hypothesis import settings
from typer.testing import CliRunner

from harness.cli import add_commands, main
from harness.cli.app import app

# Before any import reads it, and for every command that a test starts.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_CACHE"] = f"{os.devnull}/hub"  # No test finds a model in the developer's cache.
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None, max_examples=30)
settings.load_profile("repeatable")


def pytest_collection_modifyitems(items):
    """Run the files that start Ray first, so that parallel workers finish on short files and at the same time."""
    items.sort(key=lambda item: not item.nodeid.startswith(("tests/running/", "tests/tuning/", "tests/cli/")))


@pytest.fixture(scope="session", autouse=True)
def scratch_cache(tmp_path_factory):
    """Point HARNESS_CACHE at a temporary directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """Skip the test unless the public datasets and GloVe are available locally."""
    if not (os.environ.get("HARNESS_MIRROR") and os.environ.get("HARNESS_GLOVE")):
        pytest.skip("set HARNESS_MIRROR and HARNESS_GLOVE to test on the public data")


FRUITS = ["apples", "pears", "plums", "mangoes", "figs", "lemons"]
CITIES = ["Paris", "Lima", "Oslo", "New York", "Cairo", "San Salvador"]


@pytest.fixture(autouse=True)
def disable_spacy_model(monkeypatch):
    """Results do not depend on whether this machine has a model."""
    monkeypatch.delenv("HARNESS_SPACY", raising=False)
    monkeypatch.setattr("harness_datasets.text.parsing.find_spec", lambda name: None)


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def sentences():
    fruit = [
        template.format(name) for name in FRUITS for template in ("We ate the {} with joy.", "She peeled {} for us.")
    ]
    city = [
        template.format(name) for name in CITIES for template in ("They flew to {} by night.", "He lives in {} now.")
    ]
    return fruit + city


@pytest.fixture
def cli(monkeypatch, capsys):
    """Return a function that runs `main` in this process and returns (exit code, stdout, stderr)."""
    monkeypatch.setattr("signal.signal", lambda *arguments: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def command():
    """Return a function that runs a command in this process and returns its stdout. Exceptions propagate."""
    add_commands()

    def invoke(*arguments, columns=200, status=0):
        arguments = [str(argument) for argument in arguments]
        result = CliRunner().invoke(app, arguments, env={"COLUMNS": str(columns)}, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    return invoke


@pytest.fixture
def notes(tmp_path):
    """Return the directory in which the stub methods record where they ran."""
    (tmp_path / "notes").mkdir()
    return tmp_path / "notes"


NOUNS = ["animals", "towns", "foods", "colours", "tools", "birds", "trees", "metals", "games", "rivers"]


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Return the directory of a tiny untrained BERT with a character-level vocabulary."""
    import torch

    transformers = pytest.importorskip("transformers")
    directory = tmp_path_factory.mktemp("model")
    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "and", "other", ".", *letters, *NOUNS]
    (directory / "vocab.txt").write_text("\n".join(words))
    sizes = {"hidden_size": 16, "num_hidden_layers": 6, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=len(words), initializer_range=0.2, **sizes)
    transformers.BertForMaskedLM(config).save_pretrained(directory)
    return str(directory)
