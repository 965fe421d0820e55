"""A window that shows pictures at a steady rate."""

import os

import numpy as np
import pygame

from envs.settings import InputError


class Window:
    def __init__(self, title: str) -> None:
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        os.environ.setdefault("XDG_RUNTIME_DIR", "/nonexistent")  # or the search for Wayland prints an error
        try:
            pygame.display.init()
            # With no display, SDL quietly picks a driver that draws nowhere.
            unseen = pygame.display.get_driver() in ("offscreen", "dummy") and "SDL_VIDEODRIVER" not in os.environ
        except pygame.error:
            unseen = True
        if unseen:
            raise InputError("--watch needs a display, and there is none. --eval without it records a video.")
        pygame.display.set_caption(title)
        self.is_open = True
        self._clock = pygame.time.Clock()

    def show(self, picture: np.ndarray, pictures_per_second: float) -> bool:
        size = (picture.shape[1], len(picture))
        screen = pygame.display.get_surface() or pygame.display.set_mode(size)
        screen.blit(pygame.image.frombuffer(picture.tobytes(), size, "RGB"), (0, 0))
        pygame.display.flip()
        for event in pygame.event.get():
            if event.type == pygame.QUIT or (event.type == pygame.KEYDOWN and event.key == pygame.K_ESCAPE):
                self.is_open = False
        self._clock.tick(pictures_per_second)
        return self.is_open

    def close(self) -> None:
        pygame.display.quit()
