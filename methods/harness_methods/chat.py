"""A client for OpenAI-compatible chat endpoints, which identifies the served model and caches its answers."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness_datasets.support.cache import get_or_compute_json, load_json, store_json
from harness_datasets.support.errors import UnavailableError
from harness_datasets.support.hashes import compute_digest
from harness_datasets.support.heartbeat import send_heartbeat

KEY_VARIABLE = "HARNESS_LLM_KEY"
"""Not OPENAI_API_KEY: a key that is set for one service must not go to whatever endpoint a protocol file names."""
CACHE_KIND = "chat-answers"
RETRY_DELAYS = (2, 4, 8, 16, 32, 60)
"""Seconds to wait after HTTP 429 or 5xx, on top of the library's two quick retries, which obey Retry-After."""
IDENTITY_PROMPT = "Reply with the single word OK."
MAX_IDENTITY_REQUESTS = 5
COMPLETE_FINISH_REASONS = (None, "", "stop", "eos", "eos_token", "end_turn", "stop_sequence")
_REASONING_END = re.compile(r"</think(?:ing)?>|\[/THINK\]")
_REASONING_START = re.compile(r"<think(?:ing)?>|\[THINK\]")

Message = dict[str, str]


class UnreachableError(UnavailableError):
    """No connection to the endpoint could be made."""


class Reply(NamedTuple):
    text: str
    """The content without its reasoning. If `is_truncated`, also without its incomplete last line."""
    is_truncated: bool
    follows_reasoning: bool
    """Whether the end of the reasoning was seen, so that `text` cannot be reasoning."""


class ServedModel(NamedTuple):
    """The model that the endpoint reports for a requested model name."""

    name: str
    digest: str


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str
    temperature: float
    max_tokens: int
    timeout: float

    def identify_model(self) -> ServedModel:
        """Returns the served model, by a reply's `model` and `system_fingerprint`, or the last one seen if unreachable.

        A hosted service spreads one model's requests over backends with several fingerprints. So an unknown fingerprint
        is an alias if it occurs during a run or next to a known one, and otherwise marks a new model.
        """
        last_seen_key = compute_digest("last served model", self.url, self.model)
        last_seen, keys = load_json(CACHE_KIND, last_seen_key), [last_seen_key]
        for _ in range(MAX_IDENTITY_REQUESTS):
            try:
                name, key = self._get_backend(self._request([{"role": "user", "content": IDENTITY_PROMPT}]))
            except UnreachableError:
                if last_seen:
                    return ServedModel(*last_seen)
                raise
            keys.append(key)
            if (known := load_json(CACHE_KIND, key)) or not last_seen or ServedModel(*last_seen).name != name:
                break
        served_model = ServedModel(*known) if known else ServedModel(name, key)
        for key in keys:
            store_json(CACHE_KIND, key, served_model)
        return served_model

    def get_answer(
        self, messages: list[Message], served_model: ServedModel, sample_index: int, validate: Callable[[Reply], None]
    ) -> str:
        """Returns the answer to `messages`, from the cache if possible. If `validate` raises, nothing is cached."""

        def request_answer() -> str:
            completion = self._request(messages)
            validate(reply := self._parse_reply(completion))
            name, backend_key = self._get_backend(completion)
            if name != served_model.name:
                raise UnavailableError(
                    f"The model behind {self.model!r} changed from {served_model.name!r} to {name!r} during the run. "
                    "Run the command again, with a name that stands for one model."
                )
            get_or_compute_json(CACHE_KIND, backend_key, lambda: served_model)  # Records the fingerprint as an alias.
            return reply.text

        key = compute_digest(self.url, self._build_request(messages), served_model, sample_index)
        answer = str(get_or_compute_json(CACHE_KIND, key, request_answer))
        send_heartbeat()
        return answer

    def _get_backend(self, completion: dict[str, Any]) -> tuple[str, str]:
        """Returns the model name that `completion` reports, and a cache key that also covers its fingerprint."""
        name = _redact_key(str(completion.get("model") or ""))
        return name, compute_digest("backend", self.url, self.model, name, completion.get("system_fingerprint"))

    def _parse_reply(self, completion: dict[str, Any]) -> Reply:
        """Raises UnavailableError for a refusal, and for a completion that was filtered or aborted."""
        choice = completion["choices"][0]
        message, finish_reason = choice["message"], choice.get("finish_reason")
        content, is_truncated = message.get("content"), finish_reason == "length"
        if message.get("refusal"):
            raise UnavailableError(f"{self.model} refused the request ({summarise_text(str(message['refusal']))}).")
        if not (is_truncated or (finish_reason in COMPLETE_FINISH_REASONS and isinstance(content, str))):
            cause = "no content" if finish_reason in COMPLETE_FINISH_REASONS else f"finish_reason {finish_reason!r}"
            raise UnavailableError(f"{self.model} gave no complete answer ({summarise_text(cause)}).")
        # Some chat templates put the opening tag in the prompt, so that a reply has the closing tag alone.
        *reasoning, text = _REASONING_END.split(content if isinstance(content, str) else "")
        text = _redact_key(_REASONING_START.split(text)[0])
        follows_reasoning = bool(reasoning or message.get("reasoning_content") or message.get("reasoning"))
        return Reply(text.rpartition("\n")[0] if is_truncated else text, is_truncated, follows_reasoning)

    def _build_request(self, messages: list[Message]) -> dict[str, Any]:
        return {
            "model": self.model,
            "messages": messages,
            "temperature": self.temperature,
            "max_completion_tokens": self.max_tokens,
        }

    def _request(self, messages: list[Message]) -> dict[str, Any]:
        """Returns the JSON body of a completion that has at least one choice with a message."""
        import openai

        key, delays = _read_key(), iter(RETRY_DELAYS)
        transport = openai.DefaultHttpxClient(follow_redirects=False)
        with openai.OpenAI(
            base_url=self.url, api_key=key or "-", timeout=self.timeout, http_client=transport
        ) as client:
            # The client adds headers from the OPENAI_ variables, which are meant for another service.
            headers: dict[str, Any] = dict.fromkeys(client.default_headers, openai.omit)
            headers |= {"Content-Type": "application/json", "Authorization": f"Bearer {key}" if key else openai.omit}
            create = client.chat.completions.with_raw_response.create
            while True:
                try:
                    completion = create(**self._build_request(messages), extra_headers=headers).http_response.json()
                    if isinstance(completion["choices"][0]["message"], dict):
                        return dict(completion)
                    break
                except openai.APIError as error:
                    status = getattr(error, "status_code", 0)
                    is_transient = (status == 429 and error.code != "insufficient_quota") or status >= 500
                    if not is_transient or (delay := next(delays, None)) is None:
                        error_type = UnreachableError if type(error) is openai.APIConnectionError else UnavailableError
                        raise error_type(self._describe_error(status, error.message)) from None
                    time.sleep(delay)
                except (LookupError, TypeError, ValueError):
                    break
        raise UnavailableError(f"{self.url} did not answer as a chat endpoint. Its url may lack /v1.")

    def _describe_error(self, status: int, message: str) -> str:
        hint = ""
        if status in (401, 403):
            hint = f" Set {KEY_VARIABLE} to its key."
        elif status in (400, 422) and "temperature" in message.lower():
            hint = " Some models accept only --set llm.temperature=1. Each repeat then requests its own answers."
        return f"{self.url} gave no answer ({summarise_text(message)}).{hint}"


def summarise_text(text: str) -> str:
    """Returns the start of an endpoint's text on one line and without the key, for an error message."""
    return " ".join(_redact_key(text).split())[:300].rstrip(".")


def _read_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UnavailableError(f"{KEY_VARIABLE} contains a non-ASCII or unprintable character. Set it again.")
    return key


def _redact_key(text: str) -> str:
    return text.replace(key, "[key]") if (key := _read_key()) else text
