import threading
from http.server import HTTPServer
from itertools import repeat

import numpy as np
import pytest
import torch

from harness.running.processes.process_setup import limit_threads
from harness_methods import chat
from harness_methods.contract import Runtime
from harness_methods.nn.decoder import TaskTensors
from harness_methods.nn.graph import EdgeList
from methods.chat_endpoint import KEY, Endpoint, make_reply
from methods.reference_implementations import build_small_task


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture
def task():
    return build_small_task()


@pytest.fixture
def tensors(float64, task):
    return TaskTensors.build(task, EdgeList.from_graph(task.graph), 2, Runtime(np.random.default_rng(0)))


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    pytest.importorskip("openai")
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("HARNESS_LLM_KEY", KEY)
    monkeypatch.setattr(chat, "RETRY_DELAYS", (0, 0))
    with HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        server.requests, server.identity_requests, server.errors = [], [], []
        server.status, server.reply, server.identities = 200, make_reply(), repeat({"model": "tiny-1"})
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def causal_model(tmp_path_factory):
    """The directory of a tiny untrained GPT-2, whose tokens are single bytes."""
    transformers = pytest.importorskip("transformers")
    from tokenizers.pre_tokenizers import ByteLevel

    directory, tokens = tmp_path_factory.mktemp("causal_model"), [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    transformers.GPT2Tokenizer({token: index for index, token in enumerate(tokens)}, []).save_pretrained(directory)
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=len(tokens), n_embd=8, n_layer=1, n_head=2, initializer_range=0.3)
    transformers.GPT2LMHeadModel(config).save_pretrained(directory)
    return str(directory)


@pytest.fixture(autouse=True)
def one_thread():
    """As in a trial. Several threads on tiny tensors spin for minutes if another program holds a core."""
    with limit_threads(1):
        yield
