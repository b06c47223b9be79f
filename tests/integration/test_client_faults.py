"""The client against a scripted server, for what kube-apiserver will not do on demand."""

import json
from contextlib import aclosing, asynccontextmanager

import anyio
import pytest
from aiohttp import web

from moorage_client import (
    ApiError,
    Changed,
    Client,
    Forbidden,
    Interrupted,
    Listed,
    Resource,
    Resumed,
    TooManyRequests,
    Unreachable,
)
from tests.infra.processes import free_port

pytestmark = pytest.mark.anyio

THINGS = Resource("v1", "things")
HANG = object()


@asynccontextmanager
async def scripted(*answers, timeout=30):
    """Yields a client, and the requests that the server has seen."""
    requests = []

    async def handle(request):
        answer = answers[len(requests)]
        requests.append(request)
        if answer is HANG:
            await anyio.sleep_forever()
        if isinstance(answer, list):
            stream = web.StreamResponse()
            await stream.prepare(request)
            for line in answer:
                await (anyio.sleep_forever() if line is HANG else stream.write(line))
            return stream
        return answer

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    port = free_port()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{port}/prefix/"}}],
        "users": [{"name": "u", "user": {"token": "secret"}}],
    }
    try:
        async with Client(config, timeout=timeout) as client:
            yield client, requests
    finally:
        await runner.cleanup()


def thing(name, version="1"):
    metadata = {"name": name, "uid": name, "resourceVersion": version}
    return {"apiVersion": "v1", "kind": "Thing", "metadata": metadata}


def page(*names, more=None):
    metadata = {"resourceVersion": "1", "continue": more}
    return web.json_response({"metadata": metadata, "items": [thing(name) for name in names]})


def line(kind, body):
    return json.dumps({"type": kind, "object": body}).encode() + b"\n"


def failure(code, headers=None, **fields):
    return web.json_response({"kind": "Status", **fields}, status=code, headers=headers)


async def first(count, events):
    async with aclosing(events):
        return [await anext(events) for _ in range(count)]


async def test_a_busy_server_is_waited_for_as_long_as_it_asks():
    async with scripted(failure(429, {"Retry-After": "1"}), page("a")) as (client, _):
        started = anyio.current_time()
        assert await client.list(THINGS) == [thing("a")]
        assert anyio.current_time() - started >= 1


@pytest.mark.parametrize(("retry_after", "tries"), [("3600", 1), ("0", 10), (None, 1)])
async def test_waiting_for_a_busy_server_is_bounded(retry_after, tries):
    answers = [failure(429, retry_after and {"Retry-After": retry_after}) for _ in range(tries)]
    async with scripted(*answers) as (client, requests):
        with pytest.raises(TooManyRequests) as raised:
            await client.list(THINGS)
    assert len(requests) == tries
    assert raised.value.retry_after == (retry_after and int(retry_after))


@pytest.mark.parametrize("answer", [HANG, [b"{", HANG]])
async def test_a_silent_server_is_unreachable(answer):
    async with scripted(answer, timeout=0.1) as (client, _):
        with pytest.raises(Unreachable, match=r"within 0\.1 s"):
            await client.get(THINGS, "a")


async def test_answers_from_something_other_than_the_api():
    answers = [
        web.Response(status=502, text="Bad gateway"),
        web.Response(status=302, headers={"Location": "/login"}),
        web.Response(text="Welcome"),
        web.Response(text="{", content_type="application/json"),
    ]
    async with scripted(*answers) as (client, requests):
        for error, text in [
            (ApiError, "502: Bad gateway"),
            (ApiError, "302"),
            (Unreachable, "with a JSON object"),
            (Unreachable, "broken JSON"),
        ]:
            with pytest.raises(error, match=text):
                await client.get(THINGS, "a")
    assert {request.path for request in requests} == {"/prefix/api/v1/things/a"}


async def test_no_token_is_sent_in_the_clear():
    async with scripted(page()) as (client, requests):
        await client.list(THINGS)
    assert "Authorization" not in requests[0].headers


async def test_pages_that_expire_are_replaced_by_one_whole_list():
    def answers():
        return page("gone", more="next"), failure(410), page("b")

    async with scripted(*answers()) as (client, requests):
        assert await client.list(THINGS) == [thing("b")]
    assert "limit" not in requests[-1].query
    async with scripted(*answers()) as (client, requests):
        assert (await first(4, client.watch(THINGS)))[-1] == Listed({("", "b"): "b"}, "1")
    assert "limit" not in requests[-1].query


async def test_a_watch_resumes_from_a_bookmark_and_drops_half_an_event():
    added = line("ADDED", thing("a", "8"))
    bookmark = line("BOOKMARK", {"metadata": {"resourceVersion": "7"}})
    async with scripted(page(), [bookmark, added[:20]], [added]) as (client, requests):
        assert (await first(2, client.watch(THINGS)))[-1] == Changed(thing("a", "8"))
    assert [request.query["resourceVersion"] for request in requests[1:]] == ["1", "7"]


async def test_a_watch_rides_out_a_server_that_is_starting():
    async with scripted(failure(503), page(), failure(403), [HANG]) as (client, _):
        down, listed, forbidden, resumed = await first(4, client.watch(THINGS))
    assert (down.error.code, listed, resumed) == (503, Listed({}, "1"), Resumed())
    assert isinstance(forbidden.error, Forbidden)


async def test_a_watch_gives_up_a_dead_connection():
    async with scripted(page(), [HANG], [HANG], timeout=0.4) as (client, _):
        events = client.watch(THINGS)
        async with aclosing(events):
            while not isinstance(await anext(events), Listed):
                pass
            assert isinstance(await anext(events), Interrupted)


async def test_a_watch_lists_again_when_the_server_has_gone_back_in_time():
    too_new = failure(504, details={"causes": [{"reason": "ResourceVersionTooLarge"}]})
    async with scripted(page("a"), too_new, page()) as (client, _):
        assert (await first(4, client.watch(THINGS)))[-1] == Listed({}, "1")
