"""Finds a pretrained model's files, in a directory or on Hugging Face, and hashes them. Nothing here imports torch."""

from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from harness_datasets.readers.text_files import read_json
from harness_datasets.support.cache import get_cached_file_digest
from harness_datasets.support.errors import InputError, UnavailableError
from harness_datasets.support.hashes import compute_digest
from harness_datasets.support.remote import FileSet, fetch_published_files, publish_files

PINNED_REVISIONS = {
    "distilbert/distilbert-base-uncased": "12040accade4e8a0f71eabdb258fecc2e7e948be",
    "distilbert/distilroberta-base": "fb53ab8802853c8e4fbdbcd0529f21fc6f459b2b",
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "FacebookAI/xlm-roberta-base": "e73636d4f797dec63c3081bb6ed5c7b0bb3f2089",
    "google-bert/bert-base-multilingual-cased": "3f076fdb1ab68d5b2880cb87a0886f315b8146f8",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
}
"""The commit of each model that is a default somewhere."""
PINNED_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
"""All that loading a pinned model needs. Each pinned commit has these files."""
DOWNLOAD_PATTERNS = ["*.json", "*.txt", "*.model", "model*.safetensors", "*/model.safetensors"]
LOADED_PATTERNS = ["*.json", "*.txt", "*.model", "*.codes", "model*.safetensors", "adapter_model.safetensors"]
VOCABULARY_PATTERNS = ["tokenizer.json", "vocab.txt", "vocab.json", "*.model"]
MODULE_LIST = "modules.json"
"""Lists a sentence-transformers model's modules. Without it, that library silently falls back to mean pooling."""


class ModelFiles(NamedTuple):
    directory: Path
    digest: str
    """Covers the files that loading reads, and none that other programs add to a shared cache, such as a README."""


def fetch_model(model: str, *, is_sentence_encoder: bool = False) -> ModelFiles:
    """Returns the files of `model`, a directory or a name on Hugging Face. Missing ones are downloaded.

    On a worker, a model that the driver has fetched comes from the driver.
    """
    if published := fetch_published_files(model):
        return ModelFiles(published.directory, compute_digest(published.digests))
    directory = Path(model).expanduser()
    if directory.is_dir():
        files = _list_model_files(directory)
        if missing := _find_missing_part(files):
            kind = "sentence-transformers model" if is_sentence_encoder else "masked language model"
            raise InputError(f"Cannot load {directory} as a {kind}: it has no {missing}.")
    else:
        name = model if "/" in model else f"sentence-transformers/{model}"
        try:
            directory, files = _fetch_snapshot(name, is_sentence_encoder)
        except ImportError:
            raise UnavailableError(f"The model {name} needs an extra: pip install 'ese-harness[lm]'.") from None
        except Exception as error:  # The hub's errors share no base class.
            cause = error if isinstance(error, InputError) else type(error).__name__
            message = f"{model!r} is no file or directory, and the model {name} is unavailable ({cause})."
            raise UnavailableError(message) from None
    digests = {file.relative_to(directory).as_posix(): get_cached_file_digest(file) for file in files}
    publish_files(model, FileSet(directory.absolute(), digests))
    return ModelFiles(directory, compute_digest(digests))


def find_pinned_snapshot(name: str) -> Path | None:
    """Returns the directory of a pinned model if the local Hugging Face cache has all of its files."""
    from huggingface_hub import try_to_load_from_cache

    paths = [try_to_load_from_cache(name, file, revision=PINNED_REVISIONS[name]) for file in PINNED_FILES]
    return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None


def _fetch_snapshot(name: str, is_sentence_encoder: bool) -> tuple[Path, list[Path]]:
    """Returns the snapshot's directory and files. The hub is not contacted for one that is known to be complete.

    A cached snapshot holds only what some program has asked for, and offline `snapshot_download` returns it as it is
    unless the repository's file listing is cached too.
    """
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.errors import LocalEntryNotFoundError

    if name in PINNED_REVISIONS:
        if not find_pinned_snapshot(name):
            snapshot_download(name, revision=PINNED_REVISIONS[name], allow_patterns=PINNED_FILES, etag_timeout=5)
        if not (directory := find_pinned_snapshot(name)):
            raise InputError("its cached copy is incomplete, and the rest cannot be downloaded")
        return directory, [directory / file for file in PINNED_FILES]
    directory = None
    if _has_cached_listing(name):
        with suppress(LocalEntryNotFoundError):
            directory = Path(snapshot_download(name, allow_patterns=DOWNLOAD_PATTERNS, local_files_only=True))
    directory = directory or Path(snapshot_download(name, allow_patterns=DOWNLOAD_PATTERNS, etag_timeout=5))
    files = _list_model_files(directory)
    missing = _find_missing_part(files)
    if _has_cached_listing(name):
        if missing:
            raise InputError(f"it has no {missing}")
    elif missing or (is_sentence_encoder and try_to_load_from_cache(name, MODULE_LIST) is None):
        raise InputError(f"its cached copy has no {missing or MODULE_LIST}, and the rest cannot be downloaded")
    return directory, files


def _has_cached_listing(name: str) -> bool:
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    with suppress(CachedRepoTreeNotFoundError):
        return bool(get_cached_repo_tree(name))
    return False


def _list_model_files(directory: Path) -> list[Path]:
    """Returns the files that loading can read: at the top level, and in the directories of the listed modules."""
    files = [file for file in directory.iterdir() if not file.name.startswith(".") and file.is_file()]
    if (module_list := directory / MODULE_LIST) in files:
        [(_, modules)] = read_json(module_list, by_line=False)
        try:
            module_directories = {directory / module["path"] for module in modules} - {directory}
        except (KeyError, TypeError):
            raise InputError(f"{module_list} must be a list of modules, each with a path.") from None
        module_files = [file for path in module_directories for file in path.rglob("[!.]*") if file.is_file()]
        for file in module_files:
            if file.name == "pytorch_model.bin" and file.with_name("model.safetensors") not in module_files:
                raise InputError(f"{file} is a pickle, which is never loaded. Save the model with safetensors weights.")
        files += module_files
    return [file for file in files if any(fnmatch(file.name, pattern) for pattern in LOADED_PATTERNS)]


def _find_missing_part(files: list[Path]) -> str:
    """Returns the name of a part that `files` lack, or "". Without a vocabulary, transformers builds an empty one."""
    if not any(file.suffix == ".safetensors" for file in files):
        return "safetensors weights"
    has_vocabulary = any(fnmatch(file.name, pattern) for file in files for pattern in VOCABULARY_PATTERNS)
    return "" if has_vocabulary else "tokenizer"
