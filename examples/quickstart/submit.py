import httpx

script = [
    {"type": "artifact.write", "files": [{"path": "in.txt", "content": "to be or not to be"}]},
    {"type": "tool.call", "toolName": "count_words", "arguments": {"source": "in.txt"}},
]
with httpx.Client(base_url="http://127.0.0.1:8787/v1", timeout=70) as api:
    run_id = api.post("/runs", json={"script": script}).raise_for_status().json()["runId"]
    run = api.get(f"/runs/{run_id}?wait=60").json()
    print(run["status"], run["error"] or run["output"])
    print(api.get(f"/runs/{run_id}/workspace/exports?path=counts.md").text, end="")
