"""Somebody else's mutating webhook, for the pods of one namespace."""

import base64
import contextlib
import json
import ssl

from aiohttp import web

from hack.process import free_port
from shared.serving import listen


@contextlib.asynccontextmanager
async def mutating_webhook(space, name, decide):
    """`decide` gets each review's request, and gives a JSON patch, or None to deny it."""

    async def answer(request):
        review = await request.json()
        asked = review.pop("request")
        response = {"uid": asked["uid"], "allowed": (patch := decide(asked)) is not None}
        if patch:
            response |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(json.dumps(patch).encode()).decode(),
            }
        return web.json_response({**review, "response": response})

    plane, port, kind = space.cluster.plane, free_port(), "MutatingWebhookConfiguration"
    app, tls = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    app.router.add_post("/", answer)
    tls.load_cert_chain(plane.certificate, plane.key)
    hook = {
        "name": "another.example.com",
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}",
            "caBundle": base64.b64encode(plane.ca.encode()).decode(),
        },
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": space.name}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    async with listen(app, "127.0.0.1", port, tls=tls):
        await space.api.create({"kind": kind, "metadata": {"name": name}, "webhooks": [hook]})
        try:
            yield
        finally:
            await space.api.delete(kind, name)
