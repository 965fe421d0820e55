"""A window that shows pictures at a steady rate, and knows which keys are down."""

import os

import numpy as np
import pygame

from envs.settings import InputError

_NO_DISPLAY = "--watch needs a display, and there is none. --eval without it records a video."


class LiveWindow:
    """A window on the desktop, for --watch and `qcade play`. Escape or its close button clears `is_open`."""

    def __init__(self, title: str, no_display_message: str = _NO_DISPLAY) -> None:
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        os.environ.setdefault("XDG_RUNTIME_DIR", "/nonexistent")  # or the search for Wayland prints an error
        try:
            pygame.display.init()
            # With no display, SDL quietly picks a driver that draws nowhere.
            draws_nowhere = pygame.display.get_driver() in ("offscreen", "dummy")
            has_no_display = draws_nowhere and "SDL_VIDEODRIVER" not in os.environ
        except pygame.error:
            has_no_display = True
        if has_no_display:
            raise InputError(no_display_message)
        if pygame.display.get_driver() == "x11":  # OpenGL would load Mesa, which crashes beside TensorFlow 2.20
            os.environ.setdefault("SDL_FRAMEBUFFER_ACCELERATION", "0")
        self.set_title(title)
        self.is_open = True
        self._clock = pygame.time.Clock()
        self._held: set[str] = set()
        self._pressed: set[str] = set()

    def set_title(self, title: str) -> None:
        pygame.display.set_caption(title)

    def show(self, picture: np.ndarray, pictures_per_second: float) -> bool:
        """Shows a `[height, width, 3]` picture, waits until the next is due, and returns whether the window is open."""
        size = (picture.shape[1], len(picture))
        screen = pygame.display.get_surface() or pygame.display.set_mode(size)
        screen.blit(pygame.image.frombuffer(picture.tobytes(), size, "RGB"), (0, 0))
        pygame.display.flip()
        self.wait(pictures_per_second)
        return self.is_open

    def wait(self, calls_per_second: float) -> None:
        """Sleeps to keep that rate, and then reads the keyboard."""
        self._clock.tick(calls_per_second)
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE):
                self.is_open = False
            elif event.type == pygame.KEYDOWN:
                self._held.add(pygame.key.name(event.key))
                self._pressed.add(pygame.key.name(event.key))
            elif event.type == pygame.KEYUP:
                self._held.discard(pygame.key.name(event.key))

    def keys(self) -> tuple[set[str], set[str]]:
        """Returns the keys held now, and those pressed since the last call: a tap can be shorter than a step."""
        pressed = self._pressed
        self._pressed = set()
        return set(self._held), pressed

    def close(self) -> None:
        pygame.display.quit()
