"""Resolution of model files in a local directory or on the Hugging Face hub."""

import os
from pathlib import Path

DEFAULT_ENCODER = "intfloat/e5-small-v2"
# A pinned revision that is in the cache is loaded with no request to the hub.
DEFAULT_ENCODER_REVISION = "ffb93f3bd4047442299a41ebb6fa998a38507c52"


def resolve_files(name: str, parameter_name: str, *layouts: tuple[str, ...]) -> list[Path]:
    """Return the local paths of the first of `layouts` whose files all exist in a directory or a hub repository.

    A hub id may end in `@` and a commit, a tag or a branch. `parameter_name` is the parameter by which the user
    passed `name`, for error messages.
    """
    directory = Path(os.path.expanduser(name))
    if directory.is_dir():
        for file_names in layouts:
            if all((directory / file_name).is_file() for file_name in file_names):
                return [directory / file_name for file_name in file_names]
        missing_file = next(file_name for file_name in layouts[0] if not (directory / file_name).is_file())
        raise ValueError(
            f"The {parameter_name} directory {name!r} lacks {missing_file}. It needs {_format_layouts(layouts)}."
        )
    if directory.exists():
        raise ValueError(f"The {parameter_name} {name!r} is a file. Pass a directory with {_format_layouts(layouts)}.")
    return _resolve_hub_files(name, parameter_name, layouts)


def _resolve_hub_files(name: str, parameter_name: str, layouts: tuple[tuple[str, ...], ...]) -> list[Path]:
    from huggingface_hub import constants, errors

    repository, _, revision = name.partition("@")
    if name == DEFAULT_ENCODER:
        revision = DEFAULT_ENCODER_REVISION
    for file_names in layouts:
        try:
            return _download_files(repository, revision or None, file_names)
        except Exception as error:  # the hub client, its HTTP library and the OS have no common exception class
            last_error = error
            if not isinstance(error, errors.EntryNotFoundError):  # the next layout would fail in the same way
                break

    required_files = _format_layouts(layouts)
    match last_error:
        case errors.HFValidationError():
            problem = f"is neither an existing directory nor a hub id. Pass a directory with {required_files}."
        case errors.GatedRepoError():
            problem = "is a gated repository. Request access to it on the hub, and set HF_TOKEN."
        case errors.RepositoryNotFoundError():
            problem = "is not a directory, and the hub has no such repository. If it is private, set HF_TOKEN."
        case errors.RevisionNotFoundError():
            problem = f"names the revision {revision!r}, which the repository does not have."
        case errors.RemoteEntryNotFoundError():
            problem = f"lacks a required file on the hub. It needs {required_files}."
        case OSError(errno=int()) if not isinstance(last_error, ConnectionError | TimeoutError):
            problem = (
                f"could not be stored in the cache {constants.HF_HUB_CACHE} ({last_error.strerror}). "
                "Set HF_HOME or HF_HUB_CACHE to a writable directory with free space."
            )
        case _:
            problem = (
                f"is not a directory, is not cached, and could not be downloaded ({type(last_error).__name__}). "
                f"Download {required_files} from https://huggingface.co/{repository} into a directory, and pass its "
                f"path as {parameter_name}= or --{parameter_name}."
            )
    raise ValueError(f"The {parameter_name} {name!r} {problem}") from last_error


def _download_files(repository: str, revision: str | None, file_names: tuple[str, ...]) -> list[Path]:
    """Return the cached paths of files that all belong to one commit."""
    from huggingface_hub import hf_hub_download

    paths = []
    for file_name in file_names:
        paths.append(Path(hf_hub_download(repository, file_name, revision=revision)))
        revision = paths[0].parent.name  # the cache names each snapshot's directory after its commit
    return paths


def _format_layouts(layouts: tuple[tuple[str, ...], ...]) -> str:
    return ", or else ".join(", ".join(file_names) for file_names in layouts)
