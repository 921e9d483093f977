"""Script steps, and content as it stands in JSON. Independent of the product's own codec."""

import base64
import hashlib

KIB = 1024
MIB = 1024 * KIB


def tagged(data):
    return {"encoding": "base64", "data": base64.b64encode(data).decode()}


def sha256(content):
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def file(path, content, mime_type=None):
    """One entry of an `artifact.write` step. Bytes are tagged."""
    entry = {"path": path, "content": tagged(content) if isinstance(content, bytes) else content}
    return entry if mime_type is None else entry | {"mimeType": mime_type}


def write_all(files):
    return {"type": "artifact.write", "files": list(files)}


def write(path, content, mime_type=None):
    return write_all([file(path, content, mime_type)])


def call(tool_name, /, **arguments):
    return {"type": "tool.call", "toolName": tool_name, "arguments": arguments}


def tolerated(step):
    return step | {"continueOnError": True}
