"""The allocator's clock, and its queue of questions."""

from moorage_allocator.clock import Clock
from moorage_allocator.questions import Questions

DAY = 86_400_000
NOON = 1_800_000_000_000


def test_a_clock_that_is_a_day_ahead_for_a_moment_is_logged_and_not_followed(caplog):
    clock = Clock(NOON, 0)
    assert clock.read(NOON + 1000, 1) == NOON + 1000
    assert clock.read(NOON + DAY, 2) == NOON + 2000
    assert clock.read(NOON + 3000, 3) == NOON + 3000
    assert caplog.messages == ["the clock is 86398 s ahead of the ledger's time"]


def test_a_clock_that_stays_ahead_is_followed_after_a_minute():
    clock = Clock(NOON, 0)
    assert clock.read(NOON + DAY, 0) == NOON
    assert clock.read(NOON + DAY + 59_000, 59) == NOON + 59_000
    assert clock.read(NOON + DAY + 61_000, 61) == NOON + DAY + 61_000


def test_timers_run_while_the_ledger_is_ahead_and_the_clock_catches_up(caplog):
    clock = Clock(NOON, 0)
    clock.reach(NOON + DAY, NOON, 0)
    assert clock.read(NOON + 10_000, 10) == NOON + DAY + 9000
    assert clock.read(NOON + 11 * DAY, 11 * 86_400) == NOON + 11 * DAY
    assert caplog.messages == ["the clock is 86400 s behind the ledger's time"]


def test_a_question_waits_for_a_pause_in_the_writes_but_not_for_ever():
    questions = Questions()
    for name in "ab":
        questions.add(name, 0)
    assert questions.pop(0.5, is_idle=False) is None
    assert questions.pop(0.5, is_idle=True) == "a"
    assert questions.pop(1.5, is_idle=False) == "b"


def test_questions_take_a_fifth_of_the_time_and_old_ones_are_dropped():
    questions = Questions()
    questions.add("old", 0)
    questions.add("new", 10)
    questions.answered(started=6, now=10)
    assert (questions.pop(25.9, is_idle=True), questions.seconds_until_due(20)) == (None, None)
    questions.add("newer", 20)
    assert questions.seconds_until_due(20) == 6
    assert questions.pop(26, is_idle=True) == "newer"
