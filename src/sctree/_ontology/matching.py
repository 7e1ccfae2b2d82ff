"""Matches users' labels to an ontology's terms."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from sctree._ontology.terms import Terms, clean
from sctree._settings import warn

_MOST_WITH_HINTS = 50  # each hint takes a pass over all names
_LEAST_SIMILARITY = 60  # percent, as for misspelt arguments
_MOST_LISTED = 500


class LabelIndex:
    """Looks a label up as an id, then as a name, then as a synonym, and only then as a related name."""

    def __init__(self, terms: Terms, names: Mapping[str, str]) -> None:
        self.names = names  # by id, and unique
        own = [*((term, term) for term in terms.names), *terms.names.items()]
        self.verbatim = {name: term for term, name in names.items()} | {term: term for term in terms.names}
        self.own = _by_text(own)
        self.synonyms = _by_text(terms.synonyms)
        self.related = _by_text([*terms.related, *terms.narrow])
        self.inexact = _by_text(terms.related)  # a narrower name is safe: its cells are of that type
        self._spellings = list(self.own | self.synonyms)
        self.obsolete = {_fold(text): advice for text, advice in terms.obsolete.items()}

    def candidates(self, label: object) -> list[str]:
        """The ids of the terms that the label could mean."""
        text = clean(label)
        if text in self.verbatim:
            return [self.verbatim[text]]
        key = _fold(text)
        related = None if key in self.obsolete else self.related.get(key)
        return sorted(self.own.get(key) or self.synonyms.get(key) or related or ())

    def ids(self, labels: Iterable[object], what: str = "The labels") -> list[str]:
        """Each label's id. One error lists all the labels that do not name exactly one current term."""
        texts = [clean(label) for label in labels]
        found = {text: self.candidates(text) for text in dict.fromkeys(texts)}
        failed = [text for text, terms in found.items() if len(terms) != 1]
        if not failed:
            self._warn_of_inexact({text: terms[0] for text, terms in found.items()})
            return [found[text][0] for text in texts]
        lines = [
            f"  {text!r} {self._fault(text, found[text], with_hint=number < _MOST_WITH_HINTS)}"
            for number, text in enumerate(failed[:_MOST_LISTED])
        ]
        if len(failed) > _MOST_LISTED:
            lines.append(f"  and {len(failed) - _MOST_LISTED} more.")
        advice = (
            "Rename them, add them with `Ontology.attach({label: parent})` or "
            "`Ontology.attach(synonyms={label: term})`, or set them to missing if those cells are unlabelled."
        )
        raise ValueError("\n".join([f"{what} do not all match the ontology:", *lines, advice]))

    def _warn_of_inexact(self, matches: Mapping[str, str]) -> None:
        doubtful = []
        for text, term in matches.items():
            key = _fold(text)
            if key in self.inexact and not (text in self.verbatim or key in self.own or key in self.synonyms):
                doubtful.append(f"{text!r} as {self.names[term]!r}")
        if doubtful:
            warn(
                "These labels match only a broad or related synonym, so their cells may not all be of that type: "
                f"{'; '.join(doubtful[:_MOST_WITH_HINTS])}. Confirm or change each term with "
                "`Ontology.attach(synonyms={label: term})`."
            )

    def _fault(self, text: str, candidates: list[str], *, with_hint: bool) -> str:
        key = _fold(text)
        if candidates:
            return "is ambiguous: it could be " + " or ".join(map(self._describe, candidates)) + "."
        if key in self.obsolete:
            return f"is obsolete; use {self.obsolete[key]}." if self.obsolete[key] else "is obsolete."
        near = self._near_terms(key) if with_hint else []
        guesses = " or ".join(repr(self.names[term]) for term in list(dict.fromkeys(near))[:3])
        return f"is not in the ontology. Did you mean {guesses}?" if near else "is not in the ontology."

    def _near_terms(self, key: str) -> list[str]:
        """The ids behind the three names or synonyms that are spelt most like `key`."""
        from rapidfuzz import fuzz, process

        matches = process.extract(key, self._spellings, scorer=fuzz.ratio, limit=3, score_cutoff=_LEAST_SIMILARITY)
        return [term for text, _, _ in matches for term in sorted(self.own.get(text) or self.synonyms[text])]

    def _describe(self, term: str) -> str:
        return repr(term) if self.names[term] == term else f"{self.names[term]!r} (id {term})"


def _fold(text: str) -> str:
    """Without case, and with ``CL_0000084`` as ``CL:0000084`` and ``T_cell`` as ``T cell``."""
    return re.sub(r"^([a-z]+)_(\d{7})$", r"\1:\2", text.casefold()).replace("_", " ")


def _by_text(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    index = defaultdict(set)
    for term, text in pairs:
        index[_fold(text)].add(term)
    return dict(index)
