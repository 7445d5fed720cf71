"""Editing a model's folder."""

import json


def state(path, **settings):
    """Sets values in a JSON file, which may be new."""
    stored = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(stored | settings))
