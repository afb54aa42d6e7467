"""The shapes of names that more than one program checks."""

import re

OBJECT = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")  # of a Kubernetes object
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")  # of an OCI manifest or layer
