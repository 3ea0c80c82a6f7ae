"""Reads `/metrics`, strictly."""

import re

from product import Server

SAMPLE = re.compile(r'(?P<key>(?P<name>[a-z_]+)(\{[a-z]+="([^"\\\n]|\\["\\n])*"\})?) (?P<value>\S+)')


def metrics(server: Server) -> dict[str, float]:
    """The samples by name and labels, less the prefix."""
    reply = server.http("GET", "/metrics")
    assert reply.status == 200 and reply.headers["Content-Type"].startswith("text/plain")
    samples, family = {}, None
    for line in reply.text.splitlines():
        if line.startswith("# TYPE "):
            family = line.split()[2]
        elif not line.startswith("# HELP "):
            sample = SAMPLE.fullmatch(line)
            assert sample and family and sample["name"].startswith(family), line
            samples[sample["key"].removeprefix("viewmill_")] = float(sample["value"])
    return samples
