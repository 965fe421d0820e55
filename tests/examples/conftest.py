from tests.qcade.conftest import forget_user_code, listings  # noqa: F401
