"""Asks the browse app for its pages, in this process."""

import lxml.html
from starlette.testclient import TestClient

from shardsmith.browse.server import application
from shardsmith.versions.opening import open_build

TOKEN = "0123456789abcdef"


class Browser:
    def __init__(self, out, corrections=None):
        self.client = TestClient(application(open_build(str(out)), TOKEN, corrections), base_url="http://127.0.0.1")
        self.client.get("/browse.css", params={"token": TOKEN})  # That sets the cookie.

    @property
    def version(self):
        return self.client.app.state.site.version.summary.version

    def decide(self, action, headers=None, **rest):
        return self.client.post("/correct", json={"version": self.version, "action": action, **rest}, headers=headers)

    def page(self, path, **parameters):
        response = self.client.get(path, params=parameters or None)
        assert response.status_code == 200, response.text
        return lxml.html.fromstring(response.text)

    def text(self, path, **parameters):
        return " ".join(self.page(path, **parameters).text_content().split())

    def listed(self, **parameters):
        """The names of the samples in the grid, without their folder and extension."""
        ids = self.page("/", **parameters).xpath("//input[@name='id']/@value")
        return [one.rpartition("/")[2].partition(".")[0] for one in ids]

    def pictures(self, path="/", **parameters):
        """Each picture that a page refers to."""
        return [self.page(address) for address in self.page(path, **parameters).xpath("//img/@src")]
