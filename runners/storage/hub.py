"""The Hugging Face Hub, under huggingface_hub's own token, endpoint and cache: HF_TOKEN, HF_ENDPOINT, HF_HOME."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from envs.settings import InputError
from runners.storage.archives import check_size
from runners.system.startup import require_extra

SCHEME = "hf://"
POLICY_FILE = "policy.keras"  # in an exported folder, and so in a repository
_REPOSITORY = r"\w[\w.-]{0,95}/\w[\w.-]{0,95}"


class HubError(InputError):
    """The hub refused, or could not be reached."""


def download(address: str, binding: str) -> Path:
    """Fetches the policy file of `hf://owner/name` or `hf://owner/name@revision`, and returns its cached path."""
    match = re.fullmatch(rf"{SCHEME}({_REPOSITORY})(?:@([\w.-]+))?/?", address, re.ASCII)
    if not match:
        raise InputError(f"{binding}: expected {SCHEME}owner/name or {SCHEME}owner/name@revision, got {address!r}.")
    require_extra("export", "huggingface_hub", address)
    import huggingface_hub as hub

    repository, revision = match.groups()
    with _explained(f"{binding}: {address} cannot be fetched"):
        try:
            facts = hub.get_hf_file_metadata(hub.hf_hub_url(repository, POLICY_FILE, revision=revision))
        except Exception:
            cached = hub.try_to_load_from_cache(repository, POLICY_FILE, revision=revision)
            if isinstance(cached, str):  # as on a cluster's node with no network
                return Path(cached)
            raise
        check_size(facts.size or 0, f"{binding}: {address}")
        return Path(hub.hf_hub_download(repository, POLICY_FILE, revision=revision))


def check_push(repository: str, private: bool) -> None:
    """Refuses a push that cannot work, so that no export is made for nothing."""
    if not re.fullmatch(_REPOSITORY, repository, re.ASCII):
        raise InputError(f"--push={repository}: expected owner/name.")
    require_extra("export", "huggingface_hub", "--push")
    import huggingface_hub as hub

    if not hub.get_token():
        raise InputError("--push needs a token that may write. Run `hf auth login`, or set HF_TOKEN.")
    if private:  # creating a repository that exists leaves it as it is
        with _explained(f"--push={repository} failed"), contextlib.suppress(hub.errors.RepositoryNotFoundError):
            if not hub.HfApi().model_info(repository).private:
                raise InputError(
                    f"--private: {repository} exists and is public, so nothing was sent. Make it private in its "
                    "settings on the hub, or name another."
                )


def upload(folder: Path, names: Sequence[str], replaced: Sequence[str], repository: str, private: bool) -> str:
    """Uploads the files `names`, deletes the other files of `replaced`, and returns the repository's address."""
    import huggingface_hub as hub

    api = hub.HfApi()

    def take_back() -> None:
        """Deletes the repository if it is still empty. The push's own error is the one to show."""
        with contextlib.suppress(Exception):
            if set(api.list_repo_files(repository)) <= {".gitattributes"}:
                api.delete_repo(repository)

    with _explained(f"--push={repository} failed"), contextlib.ExitStack() as on_failure:
        is_new = not api.repo_exists(repository)
        address = api.create_repo(repository, private=private or None, exist_ok=True)
        if is_new:
            on_failure.callback(take_back)
        api.upload_folder(
            repo_id=repository,
            folder_path=folder,
            allow_patterns=list(names),
            delete_patterns=list(replaced),
            commit_message="Export a Qcade policy",
        )
        on_failure.pop_all()
        return str(address)


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    """Turns any error of the HTTP library into a HubError. It removes the token, which an error may quote."""
    import huggingface_hub as hub

    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split())
        for word in (hub.get_token() or "").split():
            reason = reason.replace(word, "<token>")
        raise HubError(f"{what}: {reason[:400]}") from None
