"""Datasets on the Hugging Face Hub, whose files are downloaded into its cache when first needed."""

import os
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from replay.core.errors import NotDownloaded, ReplayError
from replay.formats.paths import stays_inside

# `Path` turns the two slashes into one.
_ADDRESS = re.compile(r"hf:/+datasets/([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*))?")
_LISTED_AT_ONCE = 50_000  # beyond it, the Hub's quick list of files may be cut short
_THREADS = 8


def is_hub_path(path: object) -> bool:
    return str(path).startswith("hf:/")


def as_typed(path: object) -> str:
    """Return a path as text, with the two slashes of an address on the Hub."""
    return re.sub("^hf:/+", "hf://", str(path))


@dataclass(frozen=True)
class HubFiles:
    """One commit of a dataset. Each file has its place under `snapshot`, once it is fetched."""

    repository: str
    commit: str
    snapshot: Path
    names: frozenset[str]

    def has(self, file: Path) -> bool:
        return self._name(file) in self.names

    def under(self, path: Path) -> list[Path]:
        """Return the files at or under a path, except for hidden ones."""
        start = f"{self._name(path)}/".removeprefix("./")
        names = (name for name in self.names if f"{name}/".startswith(start))
        return [self.snapshot / name for name in sorted(names) if "/." not in f"/{name}"]

    @property
    def download_command(self) -> str:
        return f"hf download {self.repository} --repo-type dataset --revision {self.commit}"

    def _name(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.snapshot)).as_posix()

    def fetch(self, file: Path) -> None:
        """Download a file, unless it is in the cache already or not in the dataset."""
        if self.has(file) and not file.exists():
            from huggingface_hub import hf_hub_download

            with _errors(f"{self._name(file)} of {self.repository}"):
                hf_hub_download(
                    self.repository, self._name(file), repo_type="dataset", revision=self.commit
                )

    def fetch_all(self, files: Collection[Path]) -> None:
        """Download several files at once, with a progress bar on a terminal."""
        from huggingface_hub.utils.tqdm import tqdm

        missing = [file for file in dict.fromkeys(files) if self.has(file) and not file.exists()]
        threads = ThreadPoolExecutor(_THREADS)
        try:
            done = threads.map(self.fetch, missing)
            list(tqdm(done, "Downloading", len(missing), unit="file", leave=False, disable=None))
        finally:
            threads.shutdown(cancel_futures=True)


def open_hub(path: object) -> tuple[HubFiles, Path]:
    """List a dataset's files. Return them, and the place in the cache that the address names."""
    if not (match := _ADDRESS.fullmatch(str(path).rstrip("/"))) or not stays_inside(
        match[3] or "."
    ):
        raise ReplayError(
            f"{as_typed(path)} is not of the form hf://datasets/OWNER/NAME[@REVISION][/FOLDER]."
        )
    from huggingface_hub import HfApi, constants

    repository, revision, api = match[1], match[2] and unquote(match[2]), HfApi()
    with _errors(as_typed(path)):
        info = api.dataset_info(repository, revision=revision, timeout=30)
        names, commit = [file.rfilename for file in info.siblings or ()], str(info.sha)
        if len(names) >= _LISTED_AT_ONCE:
            names = api.list_repo_files(repository, repo_type="dataset", revision=commit)
    folder = f"datasets--{repository.replace('/', '--')}"
    snapshot = Path(constants.HF_HUB_CACHE, folder, "snapshots", commit).absolute()
    files = HubFiles(repository, commit, snapshot, frozenset(filter(stays_inside, names)))
    if not re.fullmatch("[0-9a-f]+", commit) or not files.under(
        root := snapshot / (match[3] or "")
    ):
        raise ReplayError(f"{as_typed(path)} holds no files.")
    return files, root


def whole_copy(path: Path) -> Path:
    """Return a local path as it is, and download all of one on the Hub."""
    if not is_hub_path(path):
        return path
    files, root = open_hub(path)
    files.fetch_all(files.under(root))
    return root


@contextmanager
def _errors(what: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except Exception as error:  # each release of the client raises those of another HTTP library
        causes = error, error.__cause__
        if any(isinstance(cause, errors.GatedRepoError) for cause in causes):
            reason = "is gated. Accept its terms on its page, and log in with `hf auth login`."
        elif isinstance(error, errors.RevisionNotFoundError):
            reason = "names a revision that the dataset does not have."
        elif isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
            reason = "was not found. Check its name; if it is private, log in with `hf auth login`."
        else:
            cause = " ".join(str(error.__cause__ or error).split())[:200]
            reason = (
                f"could not be downloaded ({type(error).__name__}: {cause}). Run the command "
                "again: it goes on with what is in the cache."
            )
        raise NotDownloaded(f"{what} {reason}") from error
