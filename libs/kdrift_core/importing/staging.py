"""Records an import in a hidden folder first, so that a failed import leaves no partial run."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kdrift_core.recording.resuming.identity import mark_as_original
from kdrift_core.run.folder import RunFolder


@contextmanager
def staged(folder: RunFolder) -> Iterator[Path]:
    """Yield a hidden folder to record into. If the block succeeds, its files move into `folder`, the manifest last."""
    is_new = not folder.path.exists()
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".import-", dir=folder.path) as temporary:
            draft = RunFolder(temporary)
            yield draft.path
            files = [path for path in draft.path.rglob("*") if path.is_file()]
            for file in sorted(files, key=lambda file: file == draft.manifest_path):
                target = folder.path / file.relative_to(draft.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
        # The recorder has marked the hidden folder as the original. Without a new mark, a resumed recording would take
        # the final folder for a copy.
        mark_as_original(folder)
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.path.rmdir()
        raise
