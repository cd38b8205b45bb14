"""Who may change a run. The API checks a user's role first, and the store then checks who owns the run."""

from typing import Any

from sqlalchemy import Row

from kdrift_core.protocol.schemas import Identity
from kdrift_store.errors import ForbiddenError


def check_owner(user: Identity, run: Row[Any], action: str, *also_allowed: str | None) -> None:
    """Raise `ForbiddenError` unless the user owns the run, is an admin, or is named in `also_allowed`.

    `action` completes the error's sentence "only its owner may ...".
    """
    if not user.may_change(run.owner, *also_allowed):
        who = f"its owner, {run.owner}, or an admin" if run.owner else "an admin, since it has no owner,"
        raise ForbiddenError(f"Run {run.id}: only {who} may {action}.")
