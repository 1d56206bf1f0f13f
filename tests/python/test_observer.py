"""Observers on plain arrays, without PyTorch's modules."""

import numpy as np
import pytest
from support import W

import embq

UNOBSERVED = [np.inf, -np.inf]
STRETCHED = np.array([[-2, 0.75, 2, 9]], np.float32)


def observer_of_row_11():
    observer = embq.Observer(3, "int2", first_row=10)
    observer.observe(np.array([[0, 1, 2, 3]], np.float32), ids=np.array([11]))
    return observer


def test_values_are_clipped_to_their_rows_range_and_get_no_gradient_there():
    observer = observer_of_row_11()
    assert observer.ranges().tolist() == [UNOBSERVED, [0, 3], UNOBSERVED]
    faked = observer.fake_quantize(STRETCHED, ids=np.array([11]))
    assert faked.output.tolist() == [[0, 1, 2, 3]]
    assert faked.mask.tolist() == [[0, 1, 1, 0]]
    assert np.array_equal(faked.rows, embq.pack(faked.output, "int2"))
    assert embq.fake_quantize_backward(STRETCHED, faked.mask).tolist() == [[0, 0.75, 2, 0]]


def test_a_frozen_observer_keeps_its_ranges_and_one_that_is_off_passes_values():
    observer = observer_of_row_11()
    observer.is_frozen = True
    observer.observe(STRETCHED, ids=np.array([11]))
    assert observer.ranges()[1].tolist() == [0, 3]
    observer.is_off = True
    faked = observer.fake_quantize(STRETCHED, ids=np.array([11]))
    assert np.array_equal(faked.output, STRETCHED) and faked.mask.all() and faked.rows is None


def test_ids_cannot_be_given_in_the_place_of_values():
    with pytest.raises(TypeError, match="positional"):
        observer_of_row_11().observe(np.array([11]), STRETCHED)


def test_ranges_are_saved_beside_their_table():
    ranges = [[0, 1], UNOBSERVED, [-4, 4]]
    observer, loaded = embq.Observer(0, "int4", scheme="moving_average"), embq.Observer(0, "int4")
    observer.set_ranges(np.array(ranges, np.float32))
    embq.save("model", {"w": embq.quantize(np.array(W), "fp32")}, observers={"w": observer})
    embq.load_observer("model", "w", loaded)
    assert (loaded.ranges().tolist(), loaded.scheme) == (ranges, "moving_average")
