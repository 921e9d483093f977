"""An MCP server on stdio, which notes each call in the file that it is given."""

import sys
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("stock")


@server.tool()
def stock(item: str) -> int:
    with Path(sys.argv[1]).open("a") as log:
        print(item, file=log)
    return len(item)


server.run()
