import itertools
import random

import pytest
import torch

from gemmforge.runtime.overlap import Footprint
from tests.support.fake_kernel import affine, arguments, expected


def test_accumulation_in_place(fake):
    function, given = affine(fake), arguments()
    for _ in range(2):
        wanted = expected(**given)
        assert torch.equal(function(**given, out=given["c"]), wanted)


def test_other_overlaps_are_refused_even_for_a_known_shape(fake):
    function, given, buffer = affine(fake), arguments(), torch.zeros(7, 8)
    function(**given, out=buffer[:6])
    for changes, out, message in [
        ({"c": buffer[1:]}, buffer[:6], "`out` overlaps `c`; it must be exactly `c`"),
        ({"bias": buffer[0]}, buffer[:6], "overlaps `bias`"),
        ({"a": buffer.view(torch.bfloat16)[:6]}, buffer[:6], "overlaps `a`"),
        ({"c": buffer[:6].view(8, 6).T}, buffer[:6], "overlaps `c`"),
        ({}, buffer[0].expand(6, 8), "overlaps itself"),
    ]:
        with pytest.raises(ValueError, match=message):
            function(**given | changes, out=out)
    assert len(fake.launches) == 1


def test_columns_of_one_buffer_do_not_overlap(fake):
    buffer = torch.ones(6, 16)
    given = arguments() | {"c": buffer[:, :8]}
    assert torch.equal(affine(fake)(**given, out=buffer[:, 8:]), expected(**given))


def test_no_shared_element_is_missed():
    draw, memory = random.Random(0), torch.zeros(256, dtype=torch.int16)

    def view():
        shape = [draw.randint(1, 4) for _ in range(draw.randint(1, 3))]
        x = memory.as_strided(shape, [draw.choice([0, 1, 2, 8, 12, 16]) for _ in shape], draw.randrange(24))
        places = itertools.product(
            *(range(0, n * s, s) if s else [0] * n for n, s in zip(shape, x.stride(), strict=True))
        )
        return x, [x.storage_offset() + sum(place) for place in places]

    for _ in range(3000):
        (x, xs), (y, ys) = view(), view()
        assert Footprint.of(x).meets(Footprint.of(y), y.data_ptr() - x.data_ptr()) or set(xs).isdisjoint(ys)
        assert Footprint.of(x).overlaps_itself or len(set(xs)) == len(xs)
