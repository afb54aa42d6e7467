"""The ConfigMap through which a team asks the leader about its own namespace.

Whoever may write it may ask, so Kubernetes' RBAC decides. A question is an entry of `data`, such as
"status hello". The leader moves its key to `binaryData`, with the answer. Whoever asked removes that.
"""

import base64
import gzip
import re
from typing import NamedTuple, Self

KEY = re.compile(r"(\d{10})-[0-9a-f]{16}")  # its Unix time, and a random part. Other entries are left alone
MAX_BYTES = 700_000  # of the stored answers together, within a ConfigMap's 1 MiB


class Answer(NamedTuple):
    status: int  # as by HTTP
    body: bytes

    def encode(self) -> str:
        return base64.b64encode(gzip.compress(b"%d %b" % self, compresslevel=1)).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        status, _, body = gzip.decompress(base64.b64decode(text)).partition(b" ")
        return cls(int(status), body)
