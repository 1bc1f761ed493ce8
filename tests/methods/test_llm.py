"""`llm` and its real client, against a chat endpoint on loopback."""

import json
import shutil
from itertools import count, cycle, repeat

import pytest

import harness
from data.corpora import TAGGED
from harness.options import RunOptions
from harness.protocols.selection import select_methods
from harness_datasets.support.cache import store_json
from harness_datasets.support.hashes import compute_digest
from harness_datasets.support.heartbeat import listen_for_heartbeats
from harness_methods.llm import parse_names
from methods.chat_endpoint import ANSWER, KEY, make_reply

EXPECTED_MAP = pytest.approx(100 * (1 + 2 / 3) / 4)
"""Of ANSWER: right, wrong, right, with four members to find."""


@pytest.fixture
def run_llm(endpoint, write, tmp_path):
    def run_llm(*queries, repeats=3, **settings):
        settings |= {"url": f"http://127.0.0.1:{endpoint.server_port}/v1", "model": "tiny"}
        options = {"queries": {"CITY": list(queries or [["Lima", "Rome"]])}, "overrides": settings, "repeats": repeats}
        return harness.run("llm", write("t.conll", TAGGED), **options, out=tmp_path / "out", inline=True).iloc[0]

    return run_llm


def is_key_stored(directory):
    return any(KEY.encode() in file.read_bytes() for file in directory.rglob("*") if file.is_file())


def test_unknown_name_occupies_rank_and_is_wrong(run_llm, endpoint, tmp_path):
    assert run_llm()["map@10"] == EXPECTED_MAP
    picks = harness.picks(tmp_path / "out")[["entity", "place", "correct"]].values.tolist()
    assert picks == [["Oslo", 1, True], ["(not in the dataset)", 2, False], ["Paris", 3, True]]
    headers, request = endpoint.requests[0]
    assert headers["Authorization"] == f"Bearer {KEY}"
    assert "Lima\nRome" in request["messages"][0]["content"] and "CITY" not in json.dumps(request)
    assert not is_key_stored(tmp_path)


def test_answers_are_cached(run_llm, endpoint):
    run_llm()
    first = len(endpoint.requests)
    run_llm(["Lima", "Rome"], ["Bern"])
    assert first == 2 and ["Bern" in json.dumps(request) for _, request in endpoint.requests[first:]] == [True] * 2


def test_openai_environment_variables_are_not_sent(run_llm, endpoint, monkeypatch):
    monkeypatch.delenv("HARNESS_LLM_KEY")
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID", "CUSTOM_HEADERS"):
        monkeypatch.setenv(f"OPENAI_{name}", "Token: private" if name == "CUSTOM_HEADERS" else "private")
    assert run_llm()["n"] == 1
    assert "private" not in str(endpoint.requests[0][0]) and "Authorization" not in endpoint.requests[0][0]


@pytest.mark.parametrize(
    ("status", "reply", "message"),
    [
        (401, {"error": {"message": f"wrong key {KEY}"}}, "Set HARNESS_LLM_KEY"),
        (200, {"models": []}, "did not answer as a chat endpoint"),
        (400, {"error": {"message": "Unsupported value: 'temperature' does not support 0"}}, "llm.temperature=1"),
        (200, make_reply("<think>hm\nhm", "length"), "Raise llm.max_tokens"),
        (200, make_reply("1. The user wants cities\n2. Bern\n3. Or", "length"), "Raise llm.max_tokens"),
        (200, make_reply("Okay, " + "hm " * 20 + "\n" + "1. Bern\n" * 60, "length"), "Raise llm.max_tokens"),
        (200, make_reply(None, "length", reasoning_content="hm"), "Raise llm.max_tokens"),
        (200, make_reply("1. Bern\n2. Os", "content_filter"), "content_filter"),
        (200, make_reply("1. Bern\n2. Os", "abort"), "abort"),
        (200, make_reply(None, refusal=f"No, {KEY}"), "refused the request"),
        (200, make_reply(None), "no content"),
        (200, make_reply("hm</think>\n"), "an empty answer"),
        (200, make_reply("I'm sorry, but, as an assistant, I can't help with that."), "listed no names (I'm sorry"),
    ],
)
def test_failure_message_omits_key_and_is_not_cached(run_llm, endpoint, tmp_path, status, reply, message):
    good, endpoint.status, endpoint.reply = endpoint.reply, status, reply
    assert message in run_llm()["missing"]
    assert not is_key_stored(tmp_path)
    endpoint.status, endpoint.reply = 200, good
    assert run_llm()["n"] == 1


@pytest.mark.parametrize(
    "reply",
    [
        make_reply(f"1. Bern, perhaps\n2. Bern\n</think>\n\n{ANSWER}"),
        make_reply(f"<think>\n1. Bern\n</think>{ANSWER}"),
        make_reply(f"[THINK]\n1. Bern\n[/THINK]{ANSWER}"),
        make_reply("1. Bern\n</think>\nOslo\nAtlantis\nParis\nBern", "length"),
        make_reply("Oslo\nAtlantis\nParis\nBern", "length", reasoning_content="1. Bern"),
        make_reply("Oslo\nAtlantis\n" + "Paris\n" * 60 + "Bern", "length"),
        make_reply("Oslo, Atlantis, Paris.", None),
    ],
    ids=range(7),
)
def test_reasoning_and_truncated_name_are_ignored(run_llm, endpoint, reply):
    endpoint.reply = reply
    assert run_llm()["map@10"] == EXPECTED_MAP


@pytest.mark.parametrize("content", ["", "I know of no others."])
def test_a_follow_up_may_end_the_list(run_llm, endpoint, tmp_path, content):
    endpoint.reply = lambda request: make_reply(content if len(request["messages"]) > 1 else ANSWER)
    assert run_llm()["map@10"] == EXPECTED_MAP
    assert len(harness.picks(tmp_path / "out")) == 3


def test_an_answer_that_was_cached_without_validation_is_not_reused(run_llm, endpoint, tmp_path):
    run_llm()
    shutil.rmtree(tmp_path / "cache")
    shutil.rmtree(tmp_path / "out")
    legacy_key = compute_digest(f"http://127.0.0.1:{endpoint.server_port}/v1", endpoint.requests[0][1])
    store_json("chat-answers", legacy_key, "")
    assert run_llm()["map@10"] == EXPECTED_MAP


@pytest.mark.parametrize("status", [429, 503])
def test_a_transient_error_is_retried_up_to_a_limit(run_llm, endpoint, status):
    endpoint.errors = [(status, {"error": {"message": "busy"}})] * 9
    assert "busy" in run_llm()["missing"]
    endpoint.errors = [(status, {"error": {"message": "busy"}})] * 8
    assert run_llm()["map@10"] == EXPECTED_MAP


def test_exhausted_quota_is_not_retried(run_llm, endpoint):
    endpoint.status, endpoint.reply = 429, {"error": {"message": "pay first", "code": "insufficient_quota"}}
    assert "pay first" in run_llm()["missing"]
    assert len(endpoint.identity_requests) <= 3


def test_above_temperature_zero_each_repeat_is_a_separate_sample(run_llm, endpoint):
    answers = cycle(["Oslo\nParis", "Oslo\nAtlantis", "Atlantis\nMu"])

    def reply(request):
        is_first_request = len(request["messages"]) == 1 and "Lima" in request["messages"][0]["content"]
        return make_reply(next(answers) if is_first_request else "")

    endpoint.reply = reply
    assert run_llm(temperature=1, repeats=2)["n"] == 2
    row = run_llm(temperature=1)
    assert (row["n"], row["score"], row["score_std"]) == (3, pytest.approx(25), pytest.approx(25))
    assert len(endpoint.requests) == 6


def test_at_temperature_zero_it_runs_once_and_identifies_the_model_once(run_llm, endpoint):
    assert run_llm(["Lima"], ["Rome"], ["Bern"])["n"] == len(endpoint.identity_requests) == 1


@pytest.mark.parametrize("identity", [{"model": "tiny-2"}, {"model": "tiny-1", "system_fingerprint": "new"}])
def test_changed_served_model_invalidates_cache(run_llm, endpoint, tmp_path, identity):
    assert [run_llm()["map@10"], run_llm()["map@10"], len(endpoint.requests)] == [EXPECTED_MAP, EXPECTED_MAP, 2]
    endpoint.identities, endpoint.reply = repeat(identity), make_reply("Oslo\nParis")
    assert run_llm()["map@10"] == pytest.approx(50)
    assert harness.leaderboard(tmp_path / "out")["map@10"].tolist() == [pytest.approx(50)]


def test_backends_with_several_fingerprints_count_as_one_model(run_llm, endpoint):
    endpoint.identities = cycle({"model": "tiny-1", "system_fingerprint": value} for value in "abcde")
    assert [run_llm()["map@10"] for _ in range(3)] == [EXPECTED_MAP] * 3
    assert len(endpoint.requests) == 2


def test_a_model_that_changes_during_a_run_is_an_error(run_llm, endpoint):
    endpoint.identities = ({"model": f"tiny-{number}"} for number in count())
    assert "changed from 'tiny-0' to 'tiny-1'" in run_llm()["missing"]


def test_stored_results_are_reused_while_the_endpoint_is_down(run_llm, endpoint):
    run_llm()
    endpoint.shutdown()
    endpoint.server_close()
    assert run_llm()["map@10"] == EXPECTED_MAP


def test_each_answer_sends_heartbeat(run_llm):
    heartbeats = []
    with listen_for_heartbeats(lambda: heartbeats.append(None)):
        run_llm()
    assert len(heartbeats) == 2


@pytest.mark.parametrize("url", ["http://me:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=secret"])
def test_url_with_credentials_is_rejected(url):
    with pytest.raises(harness.InputError, match="HARNESS_LLM_KEY") as error:
        select_methods(RunOptions(methods=["llm"], overrides={"url": url}))
    assert "secret" not in str(error.value)


def test_llm_is_excluded_from_all():
    assert "llm" not in [chosen.method.name for chosen in select_methods(RunOptions())]


@pytest.mark.parametrize(
    ("answer", "names"),
    [
        ("1989 Open\n\n3.5 inch disk", ["1989 Open", "3.5 inch disk"]),
        ("Lima, Oslo, Rome", ["Lima", "Oslo", "Rome"]),
        ('```\n- "Lima"\n* Washington, D.C.\n```', ["Lima", "Washington, D.C."]),
    ],
)
def test_parse_names_handles_common_list_formats(answer, names):
    assert parse_names(answer) == names
