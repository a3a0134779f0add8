"""Writes a bar chart as a PNG and as an SVG, its table, a report and a manifest, with the standard library alone."""

import json
import os
import struct
import zlib
from pathlib import Path

SALES = {"North": 30, "South": 80, "West": 55}
WIDTH, HEIGHT = 120, 100
os.chdir(os.environ["SANDTREE_ARTIFACTS"])


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def pixel(x, y):
    is_bar = 5 <= x % 40 < 35 and HEIGHT - y <= list(SALES.values())[x // 40]
    return b"\x1f\x77\xb4" if is_bar else b"\xff\xff\xff"


rows = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(WIDTH)) for y in range(HEIGHT))
header = chunk(b"IHDR", struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0))
Path("plots").mkdir(exist_ok=True)
Path("plots/sales.png").write_bytes(
    b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
)

bars = "".join(
    f'<rect x="{at * 130 + 20}" y="{170 - value * 2}" width="100" height="{value * 2}" fill="#1f77b4"/>'
    f'<text x="{at * 130 + 70}" y="192" text-anchor="middle" font-size="16">{name}</text>'
    for at, (name, value) in enumerate(SALES.items())
)
Path("plots/sales.svg").write_text(f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 400 200">{bars}</svg>')
Path("sales.csv").write_text("".join(f"{name},{value}\n" for name, value in SALES.items()))
Path("report.md").write_text(
    "# Sales\n\n![Bars](artifact://plots/sales.png)\n![Labelled](artifact://sales.svg)\n![Data](artifact://sales.csv)\n"
)
listed = [
    {"path": os.path.abspath("plots/sales.png"), "kind": "image", "title": "Sales", "source_files": ["sales.csv"]},
    {"path": "plots/sales.svg", "inline": False},
    {"path": "report.md"},
]
Path("manifest.json").write_text(json.dumps({"version": 1, "artifacts": listed}))
