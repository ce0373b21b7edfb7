"""A stand-in for GitHub's API for releases, written from its documentation. A page holds two entries."""

import hashlib
import itertools
import json
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.stand_ins import answering


class GitHub:
    token = "made-up-token-5d1c7e90"

    def __init__(self):
        self.url, self.tags, self.releases, self.assets, self.contents = "", {}, [], {}, {}
        self.failing = {}
        """By name: the status with which its next upload fails."""
        self._ids = itertools.count()

    def files(self):
        return {each["name"]: self.contents[key] for key, each in self.assets.items() if each["state"] == "uploaded"}

    def add_release(self, **fields):
        url = f"{self.url}/repos/owner/demo/releases/1"
        links = {"url": url, "assets_url": f"{url}/assets", "upload_url": f"{url}/assets{{?name,label}}"}
        self.releases.append({"body": None, "draft": False, "immutable": False, **links, **fields})
        return self.releases[-1]

    def answer(self, request):
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"message": "Bad credentials"}
        url = urlsplit(request.path)
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        match request.command, *unquote(url.path).removeprefix("/repos/owner/demo/").split("/"):
            case "GET", "commits", "refs", "tags", tag:
                return (200, {"sha": self.tags[tag]}) if tag in self.tags else (422, {"message": "No commit found"})
            case "GET", "releases":
                return self._page(self.releases, url.path, query)
            case "POST", "releases":
                return 201, self.add_release(**json.loads(request.body))
            case "PATCH", "releases", _:
                self.releases[-1].update(json.loads(request.body), immutable=True)
                return 200, self.releases[-1]
            case "GET", "releases", _, "assets":
                return self._page(list(self.assets.values()), url.path, query)
            case "POST", "releases", _, "assets":
                return self._upload(query["name"].replace(" ", "."), request.body)
            case "GET", "releases", "assets", key if request.headers["Accept"] == "application/octet-stream":
                return 200, self.contents[key]
            case "DELETE", "releases", "assets", key:
                del self.assets[key]
                return 204, b""
        return 404, {"message": "Not Found"}

    def _page(self, entries, path, query):
        end = 2 * (page := int(query.get("page", 1)))
        link = {"Link": f'<{self.url}{path}?page={page + 1}>; rel="next"'} if entries[end:] else {}
        return 200, entries[end - 2 : end], link

    def _upload(self, name, content):
        if self.releases[-1]["immutable"] or any(each["name"] == name for each in self.assets.values()):
            return 422, {"message": "Validation Failed"}
        key = str(next(self._ids))
        self.assets[key] = {
            "name": name,
            "state": "starter",
            "url": f"{self.url}/repos/owner/demo/releases/assets/{key}",
        }
        if name in self.failing:
            return self.failing.pop(name), {"message": "The upload broke off"}
        self.contents[key] = content
        self.assets[key] |= {"state": "uploaded", "digest": f"sha256:{hashlib.sha256(content).hexdigest()}"}
        return 201, self.assets[key]


@contextmanager
def github_api():
    api = GitHub()
    with answering(api.answer) as api.url:
        yield api
