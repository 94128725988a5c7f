"""Entries for a stack file's list of modules."""


def bucket(**options):
    return {"type": "token_bucket", **options}


def classifier(*rules):
    return {"type": "classifier", "rules": list(rules)}


def rule(channel, **match):
    return {"match": match, "channel": channel}
