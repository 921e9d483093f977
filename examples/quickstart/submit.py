"""Start `stepwell serve` in this folder, then run this."""

from stepwell import Client

script = [
    {"type": "artifact.write", "files": [{"path": "in.txt", "content": "to be or not to be"}]},
    {"type": "tool.call", "toolName": "count_words", "arguments": {"source": "in.txt"}},
]
with Client("http://127.0.0.1:8787") as client:
    run = client.runs.create(script)
    print(client.runs.wait(run.id).result())
    print(client.runs.workspace(run.id).read("counts.md").text, end="")
