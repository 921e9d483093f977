"""The images and PDFs of a user's message, which names each by its version and hash."""

from collections.abc import Callable

from stepwell_store.files.streams import PIECE_BYTES
from stepwell_store.protocol import limits
from stepwell_store.protocol.codec import JsonObject
from stepwell_store.protocol.errors import Code, StepwellError, quoted
from stepwell_worker.steps.claim import HeldClaim

TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")


def of(message: JsonObject) -> list[JsonObject]:
    return message.get("attachments") or []


def type_of(file: JsonObject) -> str:
    return str(file["mimeType"]).partition(";")[0].strip().lower()


def size_of(message: JsonObject) -> int:
    return sum(file.get("sizeBytes") or 0 for file in of(message))


def tokens_of(message: JsonObject) -> int:
    """A guess, which the provider's count corrects after one turn."""
    pdfs = [file for file in of(message) if file.get("mimeType") == "application/pdf"]
    return 1000 * len(of(message)) + sum(file["sizeBytes"] for file in pdfs) // 500


def check(message: JsonObject, model: str, takes: Callable[[str], bool]) -> None:
    for file in of(message):
        name = f"The attachment {quoted(file['path'])}"
        if "contentHash" not in file:
            raise StepwellError(
                Code.ARTIFACT_NOT_FOUND,
                f"{name} was not in the workspace when the run started. Write it to the thread "
                "first, then send the message again.",
            )
        if (kind := type_of(file)) not in TYPES:
            problem = (
                f"is {kind}, and only PNG, JPEG, GIF, WebP and PDF can be attached. For text, name "
                "the file in the message, and the model can read it"
            )
        elif not file["sizeBytes"]:
            problem = "is empty"
        elif not takes(kind):
            problem = f"is {kind}, which {model} does not take. Choose another model"
        else:
            continue
        raise StepwellError(Code.MODEL_ATTACHMENT_UNSUPPORTED, f"{name} {problem}.")
    if (size := size_of(message)) > limits.ATTACHED_BYTES:
        largest = max(of(message), key=lambda file: file["sizeBytes"])
        raise StepwellError(
            Code.MODEL_ATTACHMENT_UNSUPPORTED,
            f"The attachments have {size:,} bytes, and the limit is {limits.ATTACHED_BYTES:,}. "
            f"The largest is {quoted(largest['path'])}.",
        )


def read(claim: HeldClaim, file: JsonObject) -> bytes:
    data, courier = bytearray(), claim.courier()
    while len(data) < file["sizeBytes"]:
        data += courier.part(file["path"], file["contentHash"], len(data), PIECE_BYTES)
    return bytes(data)


def note(file: JsonObject) -> str:
    return f"[The attachment {quoted(file['path'])} is not shown here.]"


def without(message: JsonObject) -> JsonObject:
    return {"role": "user", "content": "\n".join([message["content"], *map(note, of(message))])}
