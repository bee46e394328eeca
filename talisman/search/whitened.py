"""The default matcher: whitened cosines of regions, plus scene and words, all steered by feedback."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from talisman.accel.hardware import one_thread
from talisman.data.tables import among
from talisman.data.targets import Target
from talisman.embedding.embeddings import Embeddings
from talisman.embedding.windows import matching_box, outline
from talisman.search.candidates import Candidates
from talisman.search.estimates import Estimates
from talisman.search.guessing import GUESS_DEPTH, guess_direction
from talisman.search.matching import Located, Matcher, Matches
from talisman.search.profile import Profile, build_profile
from talisman.search.query import Query
from talisman.search.shortlist import Shortlists
from talisman.search.space import Space
from talisman.selection.evidence_weights import MOST_WORDS_WEIGHT, correction, standardiser
from talisman.selection.similarity import repulsion, steer, unit
from talisman.support.files import digest_values
from talisman.support.progress import track
from talisman.support.recent import Recent

MOST_EXACT = 6000  # a larger pool is narrowed first, by its index
SHORTLIST = 1500  # to this many images for each target
_MOST_JUDGED = 300  # of the accepted, and of the rejected
_WEAK_NEGATIVES = 100
_VIEW_PRIOR, _WORDS_PRIOR = 2.0, 0.5  # how freely feedback reweights those, beside the scene


class WhitenedMatcher(Matcher):
    """`docs/method.md` gives the reasons for each step."""

    takes_words = True

    def __init__(self, embeddings: Embeddings, images: pa.Table, words: Embeddings | None = None) -> None:
        super().__init__(embeddings, images, words)
        self._space = Space(embeddings, words, images)
        self._profiles: Recent[Profile] = Recent(32)
        self._shortlists = Shortlists(self._space)
        self._patches: Recent[np.ndarray] = Recent(150)
        self._outlining: Recent[np.ndarray] = Recent(32)  # by profile: (looks, d)

    def shortlist(self, query: Query, pool: Candidates, budget: int) -> pa.Table:
        """The same one serves a query, whatever is said of its picks, until half of it is used up."""
        if len(pool) <= MOST_EXACT:
            return pool.table()
        count = max(min(MOST_EXACT, SHORTLIST * len(query.targets)), 3 * budget)
        key = digest_values([_key(query, target) for target in query.targets])
        return self._shortlists.of(key, pool, count, partial(self._estimate, query, pool))

    def _estimate(self, query: Query, pool: Candidates, estimates: Estimates) -> np.ndarray:
        """(rows of the pool, looks of all targets): what `match` would give, roughly."""
        space, scores = self._space, []
        for target in query.targets:
            profile = self._profile(query, target)
            bonus, prototypes = profile.estimated_bonus(estimates), profile.prototypes
            parts = [_judged(query), space.sample]
            if not prototypes.any():  # only the images that words rank best can say what to look for
                places = estimates.best(bonus, pool, GUESS_DEPTH)
                best = space.hold(pa.concat_tables([pool.images.take(places), *parts]))
                prototypes = self._with_guess(
                    profile, best[: len(places)], bonus[places], best[-len(space.sample) :]
                )
            judged, sample = np.split(space.hold(pa.concat_tables(parts)), [len(parts[0])])
            centres, away = self._after_feedback(query, target, profile, prototypes, judged)
            directions = unit(unit(centres) - away)
            spread = space.cosines(sample, directions).std(axis=0).clip(min=1e-3)
            scores.append(estimates.best_cosines(directions, pool) / spread + bonus[:, None])
        return np.hstack(scores)

    def match(self, query: Query, pool: pa.Table) -> list[Matches]:
        space, profiles = self._space, [self._profile(query, target) for target in query.targets]
        # What was shown stays in view, so that a guess from the best images does not decay as they leave.
        shown = query.pending[:_MOST_JUDGED]
        for store in filter(None, [self.embeddings, self.words]):
            shown = shown.filter(store.index.find(shown["image_id"]) >= 0)
        parts = [pool, _judged(query), shown, space.sample]
        rows = np.split(space.hold(pa.concat_tables(parts)), np.cumsum([len(each) for each in parts[:-1]]))
        with one_thread():
            return [self._match(query, *pair, *rows) for pair in zip(query.targets, profiles, strict=True)]

    def _match(
        self,
        query: Query,
        target: Target,
        profile: Profile,
        pool: np.ndarray,
        judged: np.ndarray,
        shown: np.ndarray,
        sample: np.ndarray,
    ) -> Matches:
        """The four last are rows of the space."""
        space, rows = self._space, np.concatenate([pool, judged, sample, shown])
        in_sample = slice(len(pool) + len(judged), len(rows) - len(shown))
        held = slice(rows.max() + 1)
        bonus = profile.bonus(space.context[held], space.views[held])[rows]
        seen = np.unique(np.concatenate([pool, judged, shown]), return_index=True)[1]
        seen = np.where(seen < in_sample.start, seen, seen + len(sample))
        prototypes = self._with_guess(profile, rows[seen], bonus[seen], sample)
        centres, away = self._after_feedback(query, target, profile, prototypes, judged)
        look_of = profile.look_of if len(profile.own) else np.zeros(1, int)
        own = profile.own if len(profile.own) else np.zeros_like(centres)
        directions = steer(own, unit(centres)[look_of], away[look_of])
        self._outlining[_key(query, target)] = prototypes if profile.has_boxes else unit(centres)

        cosines, alone = np.hsplit(space.cosines(rows, np.vstack([directions, own])), 2)
        looks = [np.flatnonzero(look_of == look) for look in range(len(centres))]
        by_look = np.column_stack([cosines[:, columns].mean(axis=1) for columns in looks])
        if (answers := _answers(query, target)).any():
            scores = standardiser(by_look[in_sample])(by_look).max(axis=1) + bonus
            taught = slice(len(pool), min(in_sample.start + _WEAK_NEGATIVES, in_sample.stop))
            bonus = bonus + self._correction(profile, rows, scores, taught, answers)
        similarity = cosines + by_look[in_sample].std(axis=0).clip(min=1e-3)[look_of] * bonus[:, None]

        best = np.vstack([alone[: in_sample.start], alone[in_sample.stop :]]).max(axis=0).tolist()
        examples = [
            {
                **example,
                "best_match": each,
                "matches_nothing": profile.has_boxes and each < space.weakest_match,
            }
            for example, each in zip(profile.examples, best, strict=False)
        ]
        return Matches(
            examples or [{"target": str(target)}],
            similarity[: len(pool)].astype(np.float32),
            cosines[: len(pool)].max(axis=1),
            directions,
            partial(self._locate, pool, directions),
            looks,
            lambda: profile.labeled,
            _remark(target, profile),
        )

    def _with_guess(
        self, profile: Profile, rows: np.ndarray, bonus: np.ndarray, sample: np.ndarray
    ) -> np.ndarray:
        """The prototypes, with a guess from the images that words rank best."""
        space, known = self._space, profile.prototypes[0]
        if not profile.words_weight or len(profile.prototypes) > 1:
            return profile.prototypes
        if known.any():
            regions = standardiser(space.cosines(sample, known[None]))(space.cosines(rows, known[None]))[:, 0]
            bonus = bonus + (regions if profile.has_boxes else regions / 2)
        guess = guess_direction(space, rows[np.argsort(-bonus, kind="stable")], known)
        trust = profile.words_weight / MOST_WORDS_WEIGHT if profile.has_boxes else 2
        return unit(known + trust * guess)[None]

    def _after_feedback(
        self, query: Query, target: Target, profile: Profile, prototypes: np.ndarray, judged: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Per look: its centre with the accepted regions added, and what to take off for hard negatives."""
        space, answers = self._space, _answers(query, target)
        centres, away = profile.masses[:, None] * prototypes, np.tile(profile.away, (len(prototypes), 1))
        if not len(judged):
            return centres, away
        drawn = query.accepted.only(query.corrected)
        drawn = drawn.with_boxes(Target(target.label).objects(drawn)[:_MOST_JUDGED])
        if drawn.boxes.num_rows:  # "yes, but it is here"
            for vector in space.whiten(space.embeddings.of_boxes(drawn)):
                centres[(prototypes @ vector).argmax()] += vector
        is_rejected = np.arange(len(judged)) >= min(len(query.accepted), _MOST_JUDGED)
        is_found = answers & ~among(_judged(query)["image_id"], drawn.image_ids).to_numpy()
        owners = space.cosines(judged, unit(centres)).argmax(axis=1)
        for look, start in enumerate(centres.copy()):
            for _ in range(2):  # which region a person meant is clearer once the direction has moved
                regions = unit(space.blend(judged, unit(centres[look]) - away[look]))
                centres[look] = start + regions[is_found & (owners == look)].sum(axis=0)
                away[look] = profile.away + repulsion(
                    regions[is_rejected & (owners == look)], most=0.7, half_at=10
                )
        return centres, away

    def _correction(
        self, profile: Profile, rows: np.ndarray, scores: np.ndarray, taught: slice, answers: np.ndarray
    ) -> np.ndarray:
        """What to add to each row's score, as learned from whole images that were judged or are in the sample."""
        space, held = self._space, slice(rows.max() + 1)
        prior = np.where(np.arange(space.context.shape[1]) < space.width, 1, _VIEW_PRIOR).astype(np.float32)
        words = (
            _WORDS_PRIOR * profile.phrase.score(space.views[held]) if profile.phrase else np.zeros(held.stop)
        )
        places = np.arange(len(rows))[taught]
        places = places[
            (places < taught.start + len(answers)) | ~np.isin(rows[places], rows[places[: len(answers)]])
        ]
        features = np.column_stack([space.context[rows[places]] * prior, words[rows[places]]])
        weights = correction(features, scores[places], answers)
        return (space.context[held] @ (weights[:-1] * prior) + weights[-1] * words)[rows]

    def _locate(self, pool: np.ndarray, directions: np.ndarray, places: np.ndarray) -> Located:
        space, rows = self._space, pool[places]
        cosines = space.region_cosines(rows, directions)
        best, whole = cosines.max(axis=2), self.embeddings.spec.outlines_objects
        boxes = np.stack([matching_box(*pair, whole) for pair in zip(space.boxes[rows], best, strict=True)])
        regions = best.argmax(axis=1)
        return Located(
            boxes, space.region(rows, regions), cosines[np.arange(len(rows)), regions].argmax(axis=1)
        )

    def outline(self, query: Query, picks: list[dict[str, Any]]) -> list[np.ndarray | None]:
        """The store keeps few patches of each object. A second pass over a pick gives them all."""
        if self.embeddings.spec.outlines_objects:
            return super().outline(query, picks)
        directions = {str(target): self._outlining.get(_key(query, target)) for target in query.targets}
        missing = {pick["image_id"]: pick["path"] for pick in picks if pick["image_id"] not in self._patches}
        patches_of = {
            pick["image_id"]: self._patches[pick["image_id"]]
            for pick in picks
            if pick["image_id"] not in missing
        }
        encoder: Any = self.embeddings.encoder if missing else None
        fresh = iter(encoder.patches(list(missing.values())) if missing else ())
        boxes: list[np.ndarray | None] = []
        for pick in track(picks, "Outlining", len(picks)):
            patches = patches_of[pick["image_id"]] if pick["image_id"] in patches_of else next(fresh)
            self._patches[pick["image_id"]] = patches
            if (looks := directions.get(pick["target"])) is None:
                boxes.append(None)
                continue
            cosines = self._space.whiten(patches.reshape(-1, patches.shape[2])) @ looks.T
            boxes.append(outline(cosines[:, cosines.max(axis=0).argmax()].reshape(patches.shape[:2])))
        return boxes

    def _profile(self, query: Query, target: Target) -> Profile:
        if (key := _key(query, target)) not in self._profiles:
            self._profiles[key] = build_profile(self._space, query, target)
        return self._profiles[key]


def _key(query: Query, target: Target) -> str:
    """All that a target's profile depends on."""
    examples, labeled = target.objects(query.examples), query.labeled_objects(target).boxes
    known = list(query.confirmed), query.labeled_sample().image_ids
    return digest_values(
        str(target), examples.to_pydict(), labeled.to_pydict(), known, query.texts.get(str(target))
    )


def _judged(query: Query) -> pa.Table:
    return pa.concat_tables([query.accepted.images[:_MOST_JUDGED], query.rejected[:_MOST_JUDGED]])


def _answers(query: Query, target: Target) -> np.ndarray:
    """For each of `_judged`, whether it was accepted as that target."""
    return among(
        _judged(query)["image_id"], Target(target.label).objects(query.accepted)["image_id"]
    ).to_numpy()


def _remark(target: Target, profile: Profile) -> str:
    remarks = [f"its examples have {len(profile.prototypes)} looks"] * (len(profile.prototypes) > 1)
    if profile.phrase and profile.examples:
        verdict = "help" if profile.words_weight > 0.3 else "say little of the examples, and hardly count"
        remarks.append(f'the words "{profile.phrase.text}" {verdict}')
    return f"{target}: {'; '.join(remarks)}" if remarks else ""
