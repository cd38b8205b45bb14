"""The names of downloaded files."""

import re

from hypothesis import given
from hypothesis import strategies as st

from kdrift_dashboard.web.downloads import file_name


@given(st.text())
def test_any_run_gets_a_safe_file_name(name):
    found = file_name(name, "head.2")
    assert re.fullmatch(r"(([A-Za-z0-9]|[^\x00-\x7f])+-)*repaired\.head2\.safetensors", found)
    assert found.isprintable()


def test_a_file_name_keeps_every_script_and_fits_a_file_system():
    assert file_name('=猫 "हिंदी"/../$x', "checkpoint") == "猫-हिंदी-x-repaired.safetensors"
    assert file_name("run", "head.checkpoint") == "run-repaired.head.safetensors"
    assert file_name("run", "head.head.2") == "run-repaired.head.head2.safetensors"
    assert len(file_name("猫" * 200, "head.999").encode()) < 255
