"""Programs written against a release must keep working, so the public surface only ever grows."""

import inspect
from pathlib import Path

import sctree

PINNED = Path(__file__).parent / "data" / "signatures.txt"


def public_surface(owner, prefix="sctree"):
    names = owner.__all__ if inspect.ismodule(owner) else [name for name in dir(owner) if not name.startswith("_")]
    for name in sorted(names):
        member, path = getattr(owner, name), f"{prefix}.{name}"
        if not inspect.ismodule(member):
            yield path + (without_annotations(member) if callable(member) else "")
        if inspect.ismodule(member) or inspect.isclass(member) or member is sctree.settings:
            yield from public_surface(member, path)


def without_annotations(function):
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters]))


def test_every_public_signature_is_pinned():
    """A line of the file may gain a keyword-only argument with a default. Nothing else in it may change."""
    assert list(public_surface(sctree)) == PINNED.read_text(encoding="utf-8").splitlines()
