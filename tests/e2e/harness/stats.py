"""Reads the JSON of `weir stats` and `weir run --stats`."""

import json


class Stats:
    def __init__(self, text):
        self.document = json.loads(text)

    def __repr__(self):
        return json.dumps(self.document)

    @property
    def mounts(self):
        return sorted(stack["mount"] for stack in self.document["stacks"])

    @property
    def ungoverned(self):
        return self.document["ungoverned"]

    def by_channel(self, counter, mount=None):
        """The channels in which a counter is not zero, in the one stack there is or in the one named."""
        stacks = [stack for stack in self.document["stacks"] if mount in (None, stack["mount"])]
        assert len(stacks) == 1, self.mounts
        return {channel["name"]: channel[counter] for channel in stacks[0]["channels"] if channel[counter]}

    def total(self, counter, mount=None):
        return sum(self.by_channel(counter, mount).values())

    @property
    def moved(self):
        """Bytes read and bytes written."""
        return self.total("read_bytes"), self.total("write_bytes")
