"""Which fields of Atari and Gym only concern the learner. The others define the task, and so what scores compare."""

# Only training reads these. They change no step of an episode.
TRAINING_FIELDS = frozenset(
    {"num_envs", "reseed_after_steps", "logged_info", "processes"}
    | {"normalize_observations", "normalize_rewards", "scale_bytes"}
)
# These also shape what the learner sees and chooses from, and leave the task alone.
LEARNER_FIELDS = TRAINING_FIELDS | {
    *("frame_shape", "grayscale", "colour", "history", "layout", "revision"),
    *("joint_actions", "life_loss_terminal", "clip_rewards", "root_rewards", "fire"),
}
