import random
import struct

import pytest

from moorage_node_agent.nri.wire import MAX_MESSAGE, Call, Decoder, ProtocolError, Reply, encode


def chunk(stream, content):
    return struct.pack(">II", stream, len(content)) + content


def test_the_bytes_of_a_call():
    expected = "00000002 00000013 00000009 00000001 01 00 0a0153 12014d 1a0178"
    assert encode(2, Call(1, "S", "M", b"x")) == bytes.fromhex(expected)


@pytest.mark.parametrize("seed", range(20))
def test_messages_survive_any_chunking_and_interleaving(seed):
    rng = random.Random(seed)
    calls = [Call(2 * n + 1, "S", "M", rng.randbytes(rng.randrange(99)), 2) for n in range(5)]
    replies = [Reply(1, b"ok"), Reply(3, code=9, error="no")]
    streams = {
        stream: b"".join(encode(stream, message)[8:] for message in messages)
        for stream, messages in ((1, calls), (2, replies))
    }
    data = b""
    while any(streams.values()):
        stream, size = rng.choice([1, 2]), rng.randrange(40)
        data += chunk(stream, streams[stream][:size])
        streams[stream] = streams[stream][size:]
    decoder, seen, step = Decoder(), [], rng.randrange(1, 50)
    for start in range(0, len(data), step):
        seen += decoder.feed(data[start : start + step])
    assert [message for message in seen if isinstance(message, Call)] == calls
    assert [message for message in seen if isinstance(message, Reply)] == replies


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (chunk(7, b""), "no stream 7"),
        (struct.pack(">II", 1, 2 * MAX_MESSAGE), "over the limit"),
        (chunk(1, struct.pack(">IIBB", MAX_MESSAGE + 1, 1, 1, 0)), "over the limit"),
        (chunk(1, struct.pack(">IIBB", 0, 1, 3, 0)), "type 3"),
        (chunk(1, struct.pack(">IIBB", 1, 1, 1, 0) + b"\xff"), "cannot be read"),
    ],
)
def test_a_broken_peer_is_refused_at_once(data, message):
    with pytest.raises(ProtocolError, match=message):
        Decoder().feed(data)
