import os
import subprocess
import sys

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
