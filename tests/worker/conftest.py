from tests.services.fixtures import new_run  # noqa: F401
