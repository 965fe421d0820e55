"""The errors that a command shows as one message, and a way to tell the faults of a user's env from Qcade's own."""

import contextlib
from collections.abc import Iterator

from envs.settings import InputError


class Failure(Exception):
    """An error whose cause is known, and is not bad input. It is shown as one message, with exit status 1."""


class EnvError(Failure):
    """The env's own code raised `__cause__`. Unwrapped, an OSError would pass for trouble with the run's files."""


class BrokenContract(InputError):
    """The env gave something that Gymnasium's interface does not allow."""


@contextlib.contextmanager
def blamed_on(game: str) -> Iterator[None]:
    """Turns an error in the block into an EnvError or an InputError that names the env `game`."""
    try:
        yield
    except BrokenContract as error:
        raise InputError(f"The env {game} breaks Gymnasium's interface: {error}.") from None
    except (InputError, EnvError):
        raise
    except Exception as error:
        from gymnasium.error import DependencyNotInstalled  # only now, since --help imports this file

        if isinstance(error, (DependencyNotInstalled, ImportError)) and "pygame" in str(error):
            raise InputError(f'{game} draws with pygame, which is missing: pip install ".[play]"') from None
        raise EnvError(f"The env {game} raised {type(error).__name__}: {error}") from error
