import json

from tests.client.proxy import answer


def stream(*frames):
    head = b"\r\ncontent-type: text/event-stream\r\n\r\n"
    return answer(200, "".join(frames).encode()).replace(b"\r\n\r\n", head, 1)


def stored(sequence):
    event = {"id": f"e{sequence}", "type": "tool.call", "runId": "r", "sequence": sequence}
    event["position"] = 10 * sequence
    return f"id: {sequence}\nevent: tool.call\ndata: {json.dumps(event)}\n\n"


def delta(offset, text):
    payload = {"stepId": "r:1", "attempt": 1, "offset": offset, "text": text}
    return f"event: delta\ndata: {json.dumps(payload)}\n\n"


def test_deltas_move_no_cursor(connect, proxy):
    proxy.faults += [
        stream(delta(0, "a"), stored(3), delta(1, "b")),
        stream(delta(2, "c")),
        stream(stored(4)),
        answer(204),
    ]

    events = list(connect(proxy.url).runs.events("r", after=2, deltas=True))

    assert [(e.type, e.sequence, e.id) for e in events] == [
        *[("delta", 2, ""), ("tool.call", 3, "e3"), ("delta", 3, ""), ("delta", 3, "")],
        ("tool.call", 4, "e4"),
    ]
    assert events[0].run_id == "r"
    assert events[2].payload == {"stepId": "r:1", "attempt": 1, "offset": 1, "text": "b"}
    asked = [head.split()[1].partition("?")[2] for head in proxy.heads]
    cursors = "2", "3&position=30", "3&position=30", "4&position=40"
    assert asked == [f"content=true&deltas=true&after={cursor}" for cursor in cursors]
