import os
import subprocess
import sys

import pytest

from pipeline.common.errors import ConfigError
from pipeline.common.network import host_network

PIPS_ANSWER = "from pip._internal.commands import create_command as c; print(c('install').parse_args([])[0].index_url)"


def test_we_choose_the_index_that_pip_chooses(tmp_path, monkeypatch):
    def check(expected):
        pips = subprocess.check_output([sys.executable, "-c", PIPS_ANSWER], text=True).strip()
        assert host_network().index["PIP_INDEX_URL"] == pips == expected

    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    (tmp_path / "pip.conf").write_text(
        "[install]\nindex_url = http://b.invalid\n[global]\nindex-url = http://a.invalid"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    check("http://b.invalid")
    monkeypatch.setenv("PIP_INDEX_URL", "http://c.invalid")
    check("http://c.invalid")


def test_a_pip_conf_with_a_byte_order_mark_is_read_and_a_broken_one_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL", raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(file := tmp_path / "pip.conf"))
    file.write_text("[global]\r\nindex-url = http://a.invalid\r\n", "utf-8-sig")
    assert host_network().index["PIP_INDEX_URL"] == "http://a.invalid"
    for broken in (b"index-url = http://me:word@a.invalid", b"[global]\nword", "[global]".encode("utf-16")):
        file.write_bytes(broken)
        with pytest.raises(ConfigError, match=f"^{file} must be") as raised:
            host_network()
        assert "word" not in str(raised.value)
