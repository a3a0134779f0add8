"""Reads an export with Inspect's own reader, and prints what it has as JSON."""

import base64
import json
import struct
import sys

from inspect_ai.log import read_eval_log, read_eval_log_sample_summaries

log = read_eval_log(sys.argv[1], resolve_attachments=True)
assert log.status == "success"
assert len(read_eval_log_sample_summaries(sys.argv[1])) == 1
[sample] = log.samples
begun = [event for event in sample.events if event.event == "span_begin"]
names = {span.id: span.name for span in begun}
assert sorted(event.id for event in sample.events if event.event == "span_end") == sorted(names)
calls = [event for event in sample.events if event.event == "tool"]
images = [
    (call, part.image.removeprefix("data:image/png;base64,"))
    for call in calls
    for part in call.result
    if part.type == "image"
]
found = {
    "spans": [(span.name, names.get(span.parent_id)) for span in begun],
    "calls": len(calls),
    "images": [
        (names[call.span_id], call.function, struct.unpack(">II", base64.b64decode(data)[16:24]))
        for call, data in images
    ],
    "first": images[0][1],
}
print(json.dumps(found))
