"""A pydantic-ai agent of your own, whose files live in a Stepwell thread.

    pip install "pydantic-ai-slim[openai]"
    python agent.py openai:MODEL "Write a launch plan in plan.md"

Run it again with another request: the thread keeps the files, and every version of them.
"""

import sys

from pydantic_ai import Agent
from pydantic_ai.models import Model

import stepwell

THREAD = "notes"


def main(model: Model | str, request: str) -> None:
    with stepwell.local() as client:
        if all(thread.id != THREAD for thread in client.threads.list()):
            client.threads.create(THREAD)
        files = client.threads.workspace(THREAD)
        earlier = len(files.versions())

        agent = Agent(model, tools=files.tools(), instructions="Keep your work in files.")
        print(agent.run_sync(request).output)

        for change in files.versions()[earlier:]:
            print(files.diff(change.path, change.version - 1, change.version), end="")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
