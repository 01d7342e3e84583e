"""Contacts between geoms other than planes: of many pairs, a lane has only a few at a time.

One loop over a table of pairs puts each lane's contacts in a few slots, and only the slots have
rows. So neither the kernel's size nor the solver's work grows with the number of pairs.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from rbench_jax.physics.fast.algebra import IDENTITY, zeros
from rbench_jax.physics.fast.colliders import COLLIDERS
from rbench_jax.physics.fast.collision import any_ambiguous, bounding_distance, placed, types_of
from rbench_jax.physics.fast.collision_primitive import Contact, Geom
from rbench_jax.physics.fast.cones import contact_softness, edges, motions_at
from rbench_jax.physics.fast.contact_parameters import (
    ContactParameters,
    material_of,
    parameters_of,
)
from rbench_jax.physics.fast.kinematics import Pose
from rbench_jax.physics.fast.model import SymbolicModel
from rbench_jax.physics.fast.row import ContactPair, Row
from rbench_jax.physics.fast.softness import Softness
from rbench_jax.physics.pairs import Pair
from rbench_jax.symbolic import (
    Candidate,
    Scalar,
    Source,
    Vector,
    flattened,
    less,
    search,
    skippable,
    unflattened,
    vector,
    where,
)

#: A pool has room for this many contacts, and for more with each further kinematic tree.
LEAST_SLOTS = 10
_CONTACTS_OF_A_LOOSE_PART = 6


class _Entry(NamedTuple):
    """A row of the table of pairs."""

    first: Geom
    second: Geom
    bodies: Vector
    parameters: ContactParameters
    bounding_distance: Scalar


class _Touch(NamedTuple):
    """What a slot holds."""

    distance: Scalar
    position: Vector
    normal: Vector
    tangents: tuple[Vector, Vector]
    ambiguous: Scalar
    bodies: Vector
    friction: Vector
    softness: Softness


def _entry(pose: Pose, pair: Pair) -> _Entry:
    model = pose.model
    parameters = parameters_of(model, pair)
    return _Entry(
        first=placed(pose, pair.geoms[0]),
        second=placed(pose, pair.geoms[1]),
        bodies=vector(map(float, model.mj.geom_bodyid[list(pair.geoms)])),
        parameters=parameters,
        bounding_distance=bounding_distance(model, pair.geoms, parameters.margin + parameters.gap),
    )


def _is_near(entry: _Entry) -> Scalar:
    between = entry.second.position - entry.first.position
    return less(between @ between, entry.bounding_distance * entry.bounding_distance)


def _touches(pose: Pose, like: Pair, entry: _Entry) -> Iterator[_Touch]:
    """The candidates of a pair that has the types and the material of `like`."""
    model = pose.model
    parameters = entry.parameters
    material = material_of(model.mj, like)
    collider = COLLIDERS[types_of(model.mj, like.geoms)]
    contacts = collider(entry.first, entry.second, parameters.margin + parameters.gap)
    for contact in contacts:
        yield _Touch(
            distance=contact.distance,
            position=contact.position,
            normal=contact.normal,
            tangents=contact.tangents if material.condim > 1 else (zeros(3), zeros(3)),
            ambiguous=any_ambiguous(contacts),
            bodies=entry.bodies,
            friction=parameters.friction,
            softness=contact_softness(model, material, parameters, contact),
        )


def _source(pose: Pose, pairs: list[Pair]) -> Source:
    """For pairs of the same types and material."""
    entries = [_entry(pose, pair) for pair in pairs]
    entry_of = partial(unflattened, entries[0])

    def candidates(row: Vector) -> list[Candidate]:
        entry = entry_of(row)
        return [
            Candidate(less(touch.distance, entry.parameters.margin), flattened(touch))
            for touch in _touches(pose, pairs[0], entry)
        ]

    rows = np.array(list(map(flattened, entries)))
    return Source(rows, lambda row: _is_near(entry_of(row)), candidates)


def _blank_touch(frictions: int) -> _Touch:
    return _Touch(
        distance=0.0,
        position=zeros(3),
        normal=IDENTITY[2],
        tangents=(IDENTITY[0], IDENTITY[1]),
        ambiguous=0.0,
        bodies=zeros(2),
        friction=zeros(frictions),
        softness=Softness(0.0, 0.0, 0.0),
    )


def _contact(touch: _Touch) -> Contact:
    return Contact(touch.distance, touch.position, touch.normal, touch.tangents)


def _dofs_between(model: SymbolicModel, pairs: list[Pair]) -> np.ndarray:
    """For each pair and dof, whether the dof moves one geom and not the other."""
    between = np.zeros((len(pairs), model.mj.nv), bool)
    for dofs, pair in zip(between, pairs, strict=True):
        for body in model.mj.geom_bodyid[list(pair.geoms)]:
            dofs[model.chains[body]] ^= True
    return between


class ContactPool:
    """For pairs of one condim. A lane that has more contacts than `slots` is marked ambiguous."""

    def __init__(self, pose: Pose, qvel: Vector, pairs: list[Pair]) -> None:
        mj = pose.model.mj
        alike = defaultdict(list)
        for pair in pairs:
            alike[types_of(mj, pair.geoms), material_of(mj, pair)].append(pair)
        sources = [_source(pose, group) for group in alike.values()]
        capacity = LEAST_SLOTS + _CONTACTS_OF_A_LOOSE_PART * (len(set(mj.dof_treeid)) - 1)
        self._pose = pose
        self._found = search(pose.model.graph, sources, capacity)
        #: The geoms of each candidate, in the order of their numbers.
        self._geoms = [
            pair.geoms
            for group, candidates in zip(alike.values(), self._found.per_row, strict=True)
            for pair in group
            for _ in range(candidates)
        ]
        between = _dofs_between(pose.model, pairs)
        #: For each two dofs, whether one contact can bear on both.
        self.couples = between.T @ between
        self._blank = _blank_touch(material_of(mj, pairs[0]).condim - 1)
        self._touches = [unflattened(self._blank, fields) for fields in self._found.slots]
        #: In the order in which they fill.
        self.slots = [self._slot(number, qvel) for number in range(len(self._touches))]

    def _signs(self, bodies: Vector) -> Vector:
        """For each dof, 1 if it moves only the second body, -1 if only the first, and else 0."""
        model = self._pose.model
        signs = zeros(model.mj.nv)
        for dof in np.flatnonzero(self.couples.diagonal()):
            # The bodies of a subtree are numbered consecutively.
            moved = [body for body, chain in enumerate(model.chains) if dof in chain]
            first, second = (
                where(less(body, moved[0]), 0.0, where(less(moved[-1], body), 0.0, 1.0))
                for body in bodies
            )
            signs[dof] = second - first
        return signs

    def _slot(self, number: int, qvel: Vector) -> ContactPair:
        touch = self._touches[number]
        contact = _contact(touch)
        signs = self._signs(touch.bodies)
        motions = motions_at(contact, self._pose.cdof)
        rows = [
            edge.row(contact, touch.softness, motions @ edge.wrench * signs, qvel)
            for edge in edges(contact, touch.friction, motions * signs[:, None])
        ]
        closed = less(number, self._found.kept)
        overflows = less(len(self._touches), self._found.kept)
        numbers = np.array([row.numbers() for row in rows], object)
        costly = (numbers, where(overflows, 1.0, touch.ambiguous))
        numbers, ambiguous = unflattened(costly, skippable(closed, flattened(costly)))
        return ContactPair(closed, list(map(Row.with_numbers, rows, numbers)), None, ambiguous)

    def by_geoms(self, forces: np.ndarray) -> Iterator[tuple[Row, Scalar]]:
        """From the forces of each slot's rows to those of every candidate, whose geoms are known.

        These rows tell only where and which way a contact pushes. Their `direction` is zero.
        """
        held = [
            (touch, np.array([(row.twist, row.push) for row in slot.rows]), of_slot)
            for touch, slot, of_slot in zip(self._touches, self.slots, forces, strict=True)
        ]
        blank = (self._blank, zeros(forces.shape[1], 2, 3), zeros(forces.shape[1]))
        contents = list(map(flattened, held))
        nowhere = zeros(self._pose.model.mj.nv)
        for place, geoms in enumerate(self._geoms):
            picked = flattened(blank)
            for slot, content in enumerate(contents[: place + 1]):
                picked = vector(
                    map(partial(where, self._found.holds(slot, place + 1)), content, picked)
                )
            touch, wrenches, sizes = unflattened(blank, picked)
            contact = _contact(touch)._replace(geoms=geoms)
            for (twist, push), size in zip(wrenches, sizes, strict=True):
                yield Row(nowhere, 0.0, 0.0, contact=contact, push=push, twist=twist), size
