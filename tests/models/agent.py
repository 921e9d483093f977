"""A thread whose model is the loopback server."""

import json

NOW = {"Retry-After": "0"}


def write(path, content, *call_id):
    return ("write_file", {"path": path, "content": content}, *call_id)


def edit(old, new):
    return ("edit_file", {"path": "a.txt", "old": old, "new": new})


class Agent:
    def __init__(self, client, server, provider):
        self.client, self.server, self.provider = client, server, provider
        self.thread = client.threads.create().id

    def submit(self, *replies, **fields):
        self.server.will(*replies)
        self.run = self.client.runs.create(message="Go on.", thread_id=self.thread, **fields)

    def say(self, *replies, **fields):
        self.submit(*replies, **fields)
        return self.client.runs.wait(self.run.id)

    def payloads(self, kind):
        return [e.payload for e in self.client.runs.events(self.run.id) if e.type == kind]

    def codes(self):
        return [each.get("error", {}).get("code") for each in self.payloads("tool.result")]

    def files(self):
        workspace = self.client.threads.workspace(self.thread)
        return {f.path: (workspace.read(f.path).text, f.version) for f in workspace.list()}

    def sent(self):
        return json.dumps(self.server.requests[-1])
