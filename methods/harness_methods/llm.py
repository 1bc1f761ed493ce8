"""Prompts a chat model, at an OpenAI-compatible endpoint that the user names, for more members of a category.

The requests are made in a preparation, so the key stays on the driver's machine. The model sees the seed entities'
names and its own earlier answers: no category name, no candidate and no corpus text.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Annotated
from urllib.parse import urlsplit

import numpy as np
from annotated_types import Ge, Gt, Le

from harness_datasets.readers.name_matching import EntityFinder, fold_name
from harness_datasets.support.cache import Arrays
from harness_datasets.support.errors import UnavailableError
from harness_datasets.task import Task
from harness_methods.chat import KEY_VARIABLE, Endpoint, Reply, ServedModel, summarise_text
from harness_methods.contract import OUTSIDE, Choice, Expansion, Input, Method, Preparation, Runtime, SkippedError
from harness_methods.lexicon import make_ranked_picks

PROMPT = (
    "These belong to one category:\n{examples}\n\n"
    "List {count} other members of that category, the surest first. Write one name on each line, and nothing else."
)
FOLLOW_UP = "List {count} more, in the same way. Repeat none."
_MARKER = re.compile(r"^(\d+[.)]|[-*•])\s+")
_REMARK = re.compile(r"\s+\(.*|\s+[-–—]\s.*|:\s.*|[.,;]$")
SENTENCE_ENDINGS = tuple(".!?。！？")
MAX_NAME_WORDS = 12


@dataclass(frozen=True)
class LlmConfig:
    url: str = ""
    """The endpoint's base URL, such as http://127.0.0.1:8080/v1."""
    model: str = ""
    prompt: str = PROMPT
    """`{examples}` stands for the seed entities, one a line, and `{count}` for the number of names to list."""
    names_per_request: Annotated[int, Ge(1), Le(1000)] = 50
    temperature: Annotated[float, Ge(0), Le(2)] = 0.0
    """Above 0, each repeat requests its own answers."""
    sample_index: Annotated[int, Ge(0)] = 0
    """Answers are cached under this number, so another value requests new ones. It is not sent to the endpoint."""
    max_tokens: Annotated[int, Ge(1)] = 2000
    """The token limit of one answer, including any reasoning."""
    timeout: Annotated[float, Gt(0)] = 300.0
    """Seconds to wait for one answer."""

    def __post_init__(self) -> None:
        address = urlsplit(self.url)
        if "@" in self.url or address.query or address.fragment:
            raise ValueError(
                f"url is stored with the results, so it cannot hold a login or a query; use {KEY_VARIABLE}"
            )
        if self.url and not (address.scheme in ("http", "https") and address.hostname and address.port != 0):
            raise ValueError("url must start with http:// or https:// and name a host")
        if "{examples}" not in self.prompt:
            raise ValueError(f"prompt must contain {{examples}}, got {self.prompt!r}")

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(self.url.rstrip("/"), self.model, self.temperature, self.max_tokens, self.timeout)

    @cached_property
    def served_model(self) -> ServedModel:
        """Requested once for each config object, which lasts one command. `prepare` is called for every query."""
        return self.endpoint.identify_model()


def parse_names(answer: str) -> list[str]:
    """Return the names in `answer`, without numbering, bullets, emphasis or an introduction."""
    lines = [line.strip().replace("**", "") for line in answer.splitlines()]
    lines = [line for line in lines if line and not line.endswith(":") and not line.startswith("```")]
    if any(map(_MARKER.match, lines)):
        lines = [_MARKER.sub("", line) for line in lines if _MARKER.match(line)]
    elif len(lines) == 1 and lines[0].count(",") > 1:
        lines = lines[0].split(",")
    return [name for line in lines if (name := line.strip(' "“”`'))]


def is_prose(answer: str, finder: EntityFinder) -> bool:
    """Whether `answer` is empty, or consists of sentences that name no entity, as a refusal does."""
    lines = [line.strip() for line in answer.splitlines() if line.strip()]
    if not all(line.endswith(SENTENCE_ENDINGS) and not _MARKER.match(line) for line in lines):
        return False
    return all(find_entity(name, finder) is None for name in parse_names(answer))


def find_entity(name: str, finder: EntityFinder) -> int | None:
    """Returns the entity that `name` spells, with or without a trailing remark."""
    return next((found for found in map(finder.find, (name, _REMARK.sub("", name))) if found is not None), None)


def validate_reply(reply: Reply, config: LlmConfig, finder: EntityFinder, count: int, is_follow_up: bool) -> None:
    """Raises UnavailableError unless `reply` is a list of names. A follow-up may also say that there are no more."""
    names = parse_names(reply.text)
    if reply.is_truncated:
        # Reasoning whose opening tag is in the prompt has no tag at all if it is cut off. A list that merely overruns
        # has all `count` names and no paragraph.
        lines = [_REMARK.sub("", line) for line in reply.text.splitlines() if not line.rstrip().endswith(":")]
        is_long_list = len(names) >= count and all(len(line.split()) <= MAX_NAME_WORDS for line in lines)
        if not (names and (reply.follows_reasoning or is_long_list)):
            raise UnavailableError(
                f"{config.model} finished no list in {config.max_tokens} tokens. Raise llm.max_tokens."
            )
    elif not is_follow_up and (not names or is_prose(reply.text, finder)):
        raise UnavailableError(f"{config.model} listed no names ({summarise_text(reply.text) or 'an empty answer'}).")


def request_ranking(task: Task, seed_entities: Sequence[int], config: LlmConfig, finder: EntityFinder) -> list[int]:
    """Return the entities from one conversation, which ends when the slots are full or an answer adds no name.

    A duplicate name occupies no rank.
    """
    slot_count, excluded = task.iterations * task.picks_per_iteration, task.excluded_mask()
    count = min(slot_count, config.names_per_request)
    examples = "\n".join(task.graph.entities[entity] for entity in seed_entities)
    first_prompt = config.prompt.replace("{count}", str(count)).replace("{examples}", examples)
    messages = [{"role": "user", "content": first_prompt}]
    ranked: dict[int | str, int] = {}
    for _ in range(-(-slot_count // count) + 1):  # One extra request, for slots that duplicates leave empty.
        validate = partial(validate_reply, config=config, finder=finder, count=count, is_follow_up=len(messages) > 1)
        answer = config.endpoint.get_answer(messages, config.served_model, config.sample_index, validate)
        previous_count = len(ranked)
        for name in () if is_prose(answer, finder) else parse_names(answer):
            if (entity := find_entity(name, finder)) is None:
                ranked.setdefault(fold_name(_REMARK.sub("", name)), OUTSIDE)
            elif not excluded[finder.find_variants(task.graph.entities[entity])].any():
                ranked.setdefault(entity, entity)
        if len(ranked) >= slot_count or len(ranked) == previous_count:
            break
        messages += [
            {"role": "assistant", "content": answer},
            {"role": "user", "content": FOLLOW_UP.format(count=count)},
        ]
    return list(ranked.values())


def prepare(task: Task, config: LlmConfig) -> Preparation:
    if not (config.url and config.model):
        raise SkippedError("name an endpoint and a model: --set llm.url=http://127.0.0.1:8080/v1 --set llm.model=NAME")
    if not find_spec("openai"):
        raise UnavailableError("The chat client is an extra: pip install 'ese-harness[llm]'.")

    def request_rankings() -> Arrays:
        finder = EntityFinder(task.graph)
        return {
            str(category): np.array(request_ranking(task, seed_entities, config, finder), dtype=np.int64)
            for category, seed_entities in enumerate(task.seed_entities.values())
        }

    return Preparation(config.served_model.digest, request_rankings)


def get_repeat_config(config: LlmConfig, repeat: int) -> LlmConfig:
    return replace(config, sample_index=config.sample_index + repeat) if config.temperature else config


def expand(task: Task, config: LlmConfig, runtime: Runtime) -> Iterator[Expansion]:
    yield [
        pick
        for category in range(len(task.categories))
        for pick in make_ranked_picks(task, category, runtime.prepared[str(category)].tolist())
    ]


METHODS = [
    Method(
        name="llm",
        summary="Asks a chat model behind an OpenAI-compatible endpoint for more of the same",
        expand=expand,
        config=LlmConfig(),
        search_space={"names_per_request": Choice((10, 25, 50))},
        inputs=(Input.LANGUAGE_MODEL,),
        needs_patterns=False,
        on_request=True,
        deterministic=True,
        get_repeat_config=get_repeat_config,
        prepare=prepare,
        estimate_seconds=lambda task, config: 0.01,
        count_yields=lambda task, config: 1,
        citation="The prompting baseline of recent papers on set expansion, such as UltraWiki's GPT-4 row",
    )
]
