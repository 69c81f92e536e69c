"""A call that is set up once gives what `Session.run` gives."""

import numpy as np
import pytest
import tensorflow.compat.v1 as v1

from beam_tfio.model.loading._session_call import SessionCall

X = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture(scope="module")
def session():
    with v1.Graph().as_default() as graph:
        x = v1.placeholder("float32", [None, 2], "x")
        v1.placeholder("string", None, "text")
        v1.multiply(x, v1.placeholder_with_default(2.0, [], "k"), "y")
        v1.reduce_sum(x, name="total")
    return v1.Session(graph=graph)


@pytest.mark.parametrize(
    "outputs", [["y:0"], ["x:0"], ["y:0", "x:0", "y:0", "y:00", "text:0", "total:0", "k:0"]]
)
@pytest.mark.parametrize("extra", [{}, {"k:0": np.array(5.0)}])
def test_inputs_that_are_outputs_repeats_defaults_and_scalars(session, outputs, extra):
    feed = {"x:0": X[:, ::-1], "text:0": np.array([b"a\0", b""], object), **extra}
    found = SessionCall(session, feed, outputs)(feed)
    np.testing.assert_equal(found, session.run({name: name for name in outputs}, feed))


@pytest.mark.parametrize("value", [X[:, :1], X[0], X[None]])
def test_a_shape_that_the_graph_does_not_declare_is_refused(session, value):
    with pytest.raises(ValueError, match=r"'x:0' has the shape \[\?, 2\]"):
        SessionCall(session, ["x:0"], ["y:0"])({"x:0": value})
