import requests

from pipeline.runtimes.links import serve_files


def test_only_the_given_files_are_served_and_only_below_the_secret_path(tmp_path):
    (tmp_path / "blob").write_bytes(b"\0wheel")
    with requests.Session() as session, serve_files({"a-1+cpu.tar.gz": tmp_path / "blob"}) as url:
        session.trust_env = False
        page = session.get(url)
        assert page.headers["Content-Type"] == "text/html"
        assert 'href="a-1%2Bcpu.tar.gz"' in page.text
        assert session.get(url + "a-1%2Bcpu.tar.gz").content == b"\0wheel"
        root = url.rsplit("/", 2)[0]
        for other in (f"{root}/", f"{root}/a-1%2Bcpu.tar.gz", f"{root}{tmp_path}/blob", f"{url}blob"):
            assert session.get(other).status_code == 404
