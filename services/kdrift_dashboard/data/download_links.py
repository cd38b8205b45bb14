"""The URLs at which `web/downloads.py` serves the files of a repair."""

from urllib.parse import quote

from kdrift_core.results.repair import REPAIR
from kdrift_dashboard.data.parameters import chosen_for, with_url_keys
from kdrift_dashboard.data.selection import Selection

DOWNLOAD_PATH = "/repair/{run}/{part}"


def download_url(selection: Selection, part: str) -> str:
    """The URL of one file of the selected run's repair. `part` is a `file_key`.

    The query holds the repair's chosen parameters, so that the file belongs to the result on screen.
    """
    query = Selection(params=with_url_keys(REPAIR, chosen_for(REPAIR, selection.params))).search
    return DOWNLOAD_PATH.format(run=quote(selection.run or "", safe=""), part=part) + query
