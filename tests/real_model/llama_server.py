"""llama.cpp's server on a loopback port, with the model that `make test-model` converted."""

import os
from pathlib import Path

import httpx

from scripts.programs import TOOLS
from tests.missing_programs import require
from tests.support.process import Process, free_port
from tests.support.waiting import wait_for

CONTEXT = 1024
MODEL = TOOLS / "smollm2.gguf"
TEMPLATE = Path(__file__).with_name("template.jinja")


class LlamaServer:
    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [*require("llama-server"), "--host", "127.0.0.1", "--port", port]
        command += ["--model", MODEL, "--jinja", "--chat-template-file", TEMPLATE]
        command += ["--ctx-size", CONTEXT, "--parallel", 1]
        # conda-forge's build is slow at 16-bit floats, which are the default.
        command += ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
        command += ["--threads", os.environ.get("LLAMA_ARG_THREADS", 1)]
        self.process = Process(command, folder / "llama.log")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()

    def wait_until_ready(self):
        def ready():
            assert self.process.running, f"llama-server stopped:\n{self.process.log}"
            try:
                return httpx.get(f"{self.url}/health", trust_env=False).is_success
            except httpx.TransportError:
                return False

        wait_for(ready, "llama-server to load the model")

    def count_tokens(self, text):
        answer = httpx.post(f"{self.url}/tokenize", json={"content": text}, trust_env=False)
        return len(answer.raise_for_status().json()["tokens"])

    @property
    def refusals(self):
        """How many requests it has refused for their size."""
        return self.process.log.count("exceeds the available context size")
