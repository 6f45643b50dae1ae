"""Looking at a node as its users do, in the same way for 0.1.0 and for today's code."""

import hashlib
import io

import numpy as np
import requests
from PIL import Image

PASSWORD = "lantern orchard nine"
KEEP_FILES = {"days": 36500}


class Browser(requests.Session):
    def __init__(self, site, token=None):
        super().__init__()
        self.root, self.trust_env = f"http://127.0.0.1:{site.web_port}", False
        if token:
            self.headers["Authorization"] = f"Bearer {token}"

    def request(self, method, path, **options):
        answer = super().request(method, self.root + path, timeout=120, **options)
        assert answer.ok, f"{path}: {answer.status_code} {answer.text[:300]}"
        return answer

    def sign_in(self, name):
        token = self.get("/login").text.partition('name="csrf_token" value="')[2].partition('"')[0]
        answer = self.post("/login", data={"name": name, "password": PASSWORD, "csrf_token": token})
        assert "/login" not in answer.url

    def digest(self, path):
        return hashlib.sha256(self.get(path).content).hexdigest()

    def centre_of_heat(self, path):
        """As shares of the height and the width."""
        opacity = np.asarray(Image.open(io.BytesIO(self.get(path).content)))[..., 3]
        shares = np.indices(opacity.shape) / np.reshape(opacity.shape, (2, 1, 1))
        return [float(np.average(each, weights=opacity)) for each in shares]
