"""The page's real server, in a thread of the test, and a client that speaks to it as the page does."""

import threading
from contextlib import contextmanager

import httpx

from talisman.web import serving
from tests.support import wait_for

MARKUP = "<img src=x onerror=alert(1)>"


@contextmanager
def served(session):
    """Yields a Client."""
    with serving.listen(0) as listener:
        server, address = serving.server_for(session), f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with Client(base_url=address, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def exploring(images, out, **options):
    """As `talisman explore`, once everything is embedded."""
    with serving.exploring(str(images), out, **options) as session, served(session) as client:
        session.pool.wait()
        yield client
        session.pool.wait()


class Client(httpx.Client):
    def call(self, path, **body):
        reply = self.post(f"/api/{path}", json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def refusal(self, path, **body):
        reply = self.post(f"/api/{path}", json=body)
        assert reply.status_code == 400, reply.text
        return reply.json()["error"]

    def state(self):
        return self.get("/api/state").json()

    def cards(self, count=8, **looking):
        return self.call("cards", count=count, **looking)["cards"]

    def results(self, count):
        """Once there are that many."""
        return wait_for(lambda: len(cards := self.cards(count)) == count and cards, every=0.3)

    def answer(self, card, verdict, drawn=None):
        shown = {name: card[name] for name in ("id", "target", "score", "matched")}
        self.call("answer", **shown, verdict=verdict, box=drawn or card["box"], is_drawn=bool(drawn))
