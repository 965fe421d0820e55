from tests.qcade.conftest import few_policies, forget_user_code, listings  # noqa: F401
