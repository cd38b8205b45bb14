"""Small changes to real files, as Hypothesis draws them."""

import copy
import json

from hypothesis import strategies as st

NUMBERS = [-1, 0, 1, 2, 3, 7, 2**31 - 1, 2**31, 2**63, -(2**63), 2**70, 0.5, 1e308, float("nan"), float("-inf")]
OTHERS = [None, True, False, "", "x", "0", "\0", "\ud800", "é" * 300, "0" * 64, [], [0], [[]], [None], {}, {"": {}}]
ODD = st.sampled_from(NUMBERS + OTHERS)


def places(document):
    """Every (container, key) within a document."""
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield document, key
            yield from places(document[key])


def mutate(data, document, values=ODD):
    """Change one to three places of a document. A value from elsewhere in it often passes the first checks."""
    for _ in range(data.draw(st.sampled_from([1, 1, 2, 3]))):
        if not (found := list(places(document))):
            return
        random = data.draw(st.randoms(use_true_random=True))
        part, key = random.choice(found)
        alike = [other[name] for other, name in found if type(other[name]) is type(part[key])]
        namesakes = [other[name] for other, name in found if name == key]
        action = random.choice(["odd", "odd", "alike", "namesake", "nudge", "delete", "repeat"])
        if action == "delete":
            del part[key]
        elif action == "repeat" and isinstance(part, list):
            part.insert(key, copy.deepcopy(part[key]))
        elif action == "repeat":
            part[random.choice([name for _, name in found if isinstance(name, str)] + ["7", "-1"])] = part.pop(key)
        elif action == "nudge" and type(part[key]) is int:
            part[key] += random.choice([-2, -1, 1, 2])
        elif action == "odd":
            part[key] = copy.deepcopy(data.draw(values))
        else:
            part[key] = copy.deepcopy(random.choice(namesakes if action == "namesake" else alike))


def mutated_json(data, text):
    document = json.loads(text)
    mutate(data, document)
    return json.dumps(document).encode()


def mutated_bytes(data, whole, within=None):
    """With a few bytes overwritten, inserted or removed, or cut off. The change starts in the first `within`."""
    start = data.draw(st.randoms(use_true_random=True)).randrange(min(within or len(whole), len(whole)))
    new = data.draw(st.binary(max_size=8) | st.sampled_from([b"1", b"9", b"-", b'"', b"[", b"\xff" * 8]))
    removed = data.draw(st.sampled_from([len(new), len(new), 0, 1, len(whole)]))
    return whole[:start] + new + whole[start + removed :]
