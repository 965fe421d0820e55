"""What an exported folder holds."""

from runners.storage.hub import POLICY_FILE

# The card comes first: it marks the folder as an export, so one that was interrupted can be written again.
ALL = CARD, POLICY, ONNX, CONFIG, VIDEO, CURVE = (
    "README.md",
    POLICY_FILE,
    "policy.onnx",
    "config.gin",
    "replay.mp4",  # the name that the hub shows as a preview
    "curve.png",
)
