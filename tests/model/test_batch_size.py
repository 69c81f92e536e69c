import pytest

from beam_tfio.model.feeding._batch_size import BatchSize


def settled(seconds_for, **options):
    size = BatchSize(8192, **options)
    for _ in range(100):
        size.observe(size.rows, seconds_for(size.rows))
    return size.rows


@pytest.mark.parametrize(
    ("seconds_for", "rows"),
    [
        pytest.param(lambda rows: 1e-3 + rows * 1e-7, 8192, id="tiny model"),
        pytest.param(lambda rows: rows * (1e-3 if rows <= 32 else 2e-3), 32, id="leaves the cache"),
        pytest.param(lambda rows: 0.05 * max(1, rows / 256), 256, id="full at 256"),
        pytest.param(lambda rows: 0.3 + rows * 1e-3, 32, id="long calls"),
    ],
)
def test_it_settles_where_rows_are_quickest(seconds_for, rows):
    assert settled(seconds_for) == rows


def test_a_size_that_was_asked_for_stays():
    assert settled(lambda rows: rows**2, is_fixed=True) == 8192


def test_it_never_grows_past_a_size_that_ran_out_of_memory():
    size = BatchSize(8192)
    size.cap(10)
    size.observe(10, 1e-6)
    assert size.rows == 10


@pytest.mark.parametrize(("seconds", "rows"), [(0, 512), (0.004, 256), (0.009, 128), (0.019, 64)])
def test_a_quick_model_skips_sizes_as_far_as_its_next_call_stays_short(seconds, rows):
    size = BatchSize(8192)
    size.observe(32, seconds)
    assert size.rows == rows
