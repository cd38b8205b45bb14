from tests.services.fixtures import client, http, new_run  # noqa: F401
