"""Answers the questions in each namespace's mailbox, about that namespace alone."""

import asyncio
import contextlib

import orjson

from controller.kube.client import NotFound
from controller.kube.resources import CONFIG_MAPS
from controller.kube.workqueue import WorkQueue
from controller.leader.context import Context
from controller.leader.function.verdicts import Verdicts
from controller.records import ContentDigest, Key, mailbox
from controller.records.mailbox import Answer
from controller.telemetry.status import Status
from shared import labels
from shared.errors import Refusal

PAUSE = 0.1  # after each answer, so that no team keeps the leader busy


class Teams:
    def __init__(self, context: Context, verdicts: Verdicts) -> None:
        self._context = context
        self._verdicts = verdicts
        self._status = Status(context.caches, context.keyring, context.recorder)
        self._queue: WorkQueue[Key] = WorkQueue(
            "mailboxes", self._answer_one, subject=lambda key: key, gate=context.gate
        )

    async def run(self) -> None:
        config_maps = self._context.caches.config_maps
        with config_maps.listening(self._on_config_map):
            for item in config_maps.items.values():
                self._on_config_map(None, item)
            await self._queue.run()

    def _on_config_map(self, old: ContentDigest | None, new: ContentDigest | None) -> None:
        if new and new.key.name == labels.MAILBOX:
            self._queue.add(new.key)

    async def _answer_one(self, key: Key) -> None:
        """The watch reports our write, which brings the next question its turn."""
        api, path = self._context.caches.api, CONFIG_MAPS.path(*key)
        with contextlib.suppress(NotFound):
            stored = await api.get(path)
            if not (name := next(filter(mailbox.KEY.fullmatch, stored.get("data", ())), "")):
                return
            question = stored["data"][name]
            answer = (await self._answer(key.namespace, question)).encode()
            if len(answer) > mailbox.MAX_BYTES:
                answer = Answer(413, b"it is too large for a ConfigMap: ask about one function").encode()
            unread = {k: v for k, v in stored.get("binaryData", {}).items() if mailbox.KEY.fullmatch(k)}
            is_full = len(answer) + sum(map(len, unread.values())) > mailbox.MAX_BYTES
            answers = (dict.fromkeys(unread) if is_full else {}) | {name: answer}
            await api.patch(path, {"data": {name: None}, "binaryData": answers})
            await asyncio.sleep(PAUSE)

    async def _answer(self, namespace: str, question: str) -> Answer:
        kind, _, function = question.partition(" ")
        try:
            if kind == "status":
                report = await self._status.for_team(self._context.state, namespace, function)
                return Answer(200, orjson.dumps(report))
            if kind == "verdict":
                return Answer(200, orjson.dumps(await self._verdicts.ask(Key(namespace, function))))
        except Refusal as refusal:
            return Answer(refusal.status, str(refusal).encode())
        return Answer(400, b"a question begins with status or verdict")
