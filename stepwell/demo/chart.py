"""A labelled bar chart as a PNG, so that the example needs no plotting library."""

import string
import struct
import zlib

_PAPER, _INK, _BAR, _FIRST_BAR = range(4)
_PALETTE = bytes.fromhex("ffffff 1f2933 9fc3dd 1d6fa5")

# Glyphs of 3 by 5 dots: one octal digit a row, from the top, with the high bit on the left.
_SHAPES = """
    25755 65656 34443 65556 74647 74644 34553 55755 72227 11152 55655 44447 57755
    75555 25552 65644 25563 65655 34216 72222 55557 55552 55775 55255 55222 71247
    75557 26227 71747 71317 55711 74717 74757 71122 75757 75717 00024
"""
_GLYPHS = dict(zip(string.ascii_uppercase + string.digits + ",", _SHAPES.split(), strict=True))


class _Canvas:
    def __init__(self, width: int, height: int) -> None:
        self.rows = [bytearray([_PAPER]) * width for _ in range(height)]

    def fill(self, x: int, y: int, width: int, height: int, colour: int) -> None:
        for row in self.rows[y : y + height]:
            row[x : x + width] = bytes([colour]) * len(row[x : x + width])

    def write(self, x: int, y: int, text: str, dot: int = 3) -> None:
        for index, character in enumerate(text.upper()):
            for row, digit in enumerate(_GLYPHS.get(character, "")):
                for column, bit in enumerate(f"{int(digit):03b}"):
                    if bit == "1":
                        self.fill(x + (index * 4 + column) * dot, y + row * dot, dot, dot, _INK)

    def png(self) -> bytes:
        # 8 bits a pixel, indexing a palette; each row starts with filter 0, "none".
        header = struct.pack(">IIBBBBB", len(self.rows[0]), len(self.rows), 8, 3, 0, 0, 0)
        pixels = zlib.compress(b"".join(b"\0" + row for row in self.rows))
        chunks = [(b"IHDR", header), (b"PLTE", _PALETTE), (b"IDAT", pixels), (b"IEND", b"")]
        return b"\x89PNG\r\n\x1a\n" + b"".join(
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
            for kind, data in chunks
        )


def bar_chart(title: str, bars: list[tuple[str, int]]) -> bytes:
    """Draw one horizontal bar for each label and positive value."""
    canvas = _Canvas(640, 90 + 48 * len(bars))
    canvas.write(24, 24, title, dot=4)
    longest = max(value for _, value in bars)
    for index, (label, value) in enumerate(bars):
        top, length = 76 + 48 * index, 410 * value // longest
        canvas.write(24, top + 9, label)
        canvas.fill(104, top, length, 33, _BAR if index else _FIRST_BAR)
        canvas.write(116 + length, top + 9, f"{value:,}")
    return canvas.png()
