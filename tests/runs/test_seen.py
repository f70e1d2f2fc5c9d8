import pytest

from lipnets import seen


def test_examples_are_recognised_after_storing():
    rows = [bytes([n % 256, n // 256]) for n in range(2000)]  # some of their hashes end in a zero byte
    first, second = (seen.Seen.of(seen.digests(part)) for part in (rows[:700], rows[500:1000]))
    both = seen.Seen.from_text((first | second).to_text())
    assert both.holds(seen.digests(rows)).tolist() == [True] * 1000 + [False] * 1000
    assert both == seen.Seen.of(seen.digests(reversed(rows[:1000])))
    assert not seen.Seen().holds(seen.digests(rows)).any()


@pytest.mark.parametrize("text", ["AAAA", "not base64!"])
def test_damaged_text_is_refused(text):
    with pytest.raises(ValueError, match=r"size|base64"):
        seen.Seen.from_text(text)
