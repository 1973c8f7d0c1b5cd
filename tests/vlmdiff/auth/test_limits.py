from types import SimpleNamespace

import pytest

from tests.support.requests import ask
from vlmdiff.auth.accounts import Throttle
from vlmdiff.auth.quotas import Quotas
from vlmdiff.config.server import VisitorLimits
from vlmdiff.errors import BusyError, InputError
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Origin


class Clock:
    now = 0

    def __call__(self):
        return self.now


def limited(clock=None, total=0, in_flight=0, **limits):
    """A function that admits a run on two engines, or raises."""
    usage = SimpleNamespace(
        bytes_of=lambda _: 0, total_bytes=lambda: total, runs_in_flight=lambda _: in_flight
    )
    quotas = Quotas(VisitorLimits(**limits), usage, clock or Clock())

    def run(name="one", address="here", max_tokens=100, samples=1):
        quotas.visitor(name, address)
        columns = [Column(name=column, backend=column) for column in "ab"]
        quotas.admit(
            ask("Hi", columns=columns, max_tokens=max_tokens)[0].replace(samples=samples), Origin(author=name)
        )

    return run


def test_tokens_count_for_each_engine_and_come_back_an_hour_later():
    run = limited(clock := Clock(), tokens_per_hour=450)
    run()
    clock.now = 600
    run()
    with pytest.raises(BusyError, match=r"450 tokens an hour.*Retry in 50 min"):
        run()
    run(max_tokens=25)  # the refused run cost nothing
    clock.now = 3601
    run()
    with pytest.raises(InputError, match="This alone"):
        run(max_tokens=300)
    with pytest.raises(InputError, match="This alone"):
        run(samples=3)


def test_clearing_cookies_gains_only_an_addresses_share():
    run = limited(runs_per_hour=1, visitors_per_address=2)
    run("one")
    run("two")
    with pytest.raises(BusyError, match="your network address"):
        run("three")
    run("three", "elsewhere")


@pytest.mark.parametrize(("usage", "said"), [({"total": 11e9}, "is full"), ({"in_flight": 2}, "under way")])
def test_a_full_server_and_runs_under_way_hold_a_visitor_back(usage, said):
    with pytest.raises(BusyError, match=said):
        limited(**usage)()


def test_the_wait_after_failed_log_ins_doubles_whatever_the_address():
    throttle = Throttle(clock := Clock())
    for number in range(5):
        throttle.attempt("ann", f"address {number}")
    for wait in (5, 10, 20, 40, 80, 160, 300, 300):
        with pytest.raises(BusyError, match=f"in {wait} s"):
            throttle.attempt(" ANN", "new")
        clock.now += wait
        throttle.attempt("ann", "new")
    throttle.succeeded("ann", "new")
    throttle.attempt("ann", "new")


def test_guessing_at_many_names_slows_the_address_even_between_good_log_ins():
    throttle = Throttle(Clock())
    for number in range(20):
        throttle.attempt("mine", "here")
        throttle.succeeded("mine", "here")
        throttle.attempt(f"name {number}", "here")
    with pytest.raises(BusyError):
        throttle.attempt("another", "here")


def test_failed_log_ins_are_forgotten_an_hour_after_the_last():
    throttle = Throttle(clock := Clock())
    for clock.now in (0, 0, 0, 3000, 6000):
        throttle.attempt("ann", "here")
    with pytest.raises(BusyError, match="in 5 s"):
        throttle.attempt("ann", "here")
    clock.now += 3600
    for _ in range(5):
        throttle.attempt("ann", "here")


def test_the_wait_that_a_refusal_names_is_long_enough_for_that_request():
    run = limited(clock := Clock(), tokens_per_hour=400)
    for clock.now in (0, 600):
        run()
    with pytest.raises(BusyError, match="Retry in 60 min"):
        run(max_tokens=200)
    clock.now += 3600
    run(max_tokens=200)
    with pytest.raises(BusyError):
        run(max_tokens=1)
