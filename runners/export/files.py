"""What an exported folder holds."""

from runners.storage.hub import POLICY_FILE

ALL = CARD, POLICY, ONNX, CONFIG, VIDEO, CURVE = (
    "README.md",
    POLICY_FILE,
    "policy.onnx",
    "config.gin",
    "replay.mp4",  # the name that the hub shows as a preview
    "curve.png",
)
TEXTS = {CARD, CONFIG}
