import pytest

from tests.scheduling.desk import Desk, config


@pytest.mark.parametrize(
    ("policy", "order"),
    [
        ("fifo", "b0 b1 l1 i1 b2 i2 i3"),
        ("priority", "b0 i1 i2 i3 l1 b1 b2"),
        # With no deadline, a request is due by its class's completion target.
        ("deadline", "b0 b2 i3 i1 i2 l1 b1"),
    ],
)
def test_each_policy_has_its_order(policy, order):
    desk = Desk(policy=policy)
    desk.submit("b0 b1 l1 i1")
    desk.submit("b2", deadline_at=20)
    desk.submit("i2")
    desk.submit("i3", deadline_at=30)
    assert desk.finish_all() == order


@pytest.mark.parametrize(("ageing", "served_at"), [("5s", 6), (None, None)])
def test_a_flood_of_high_priority_does_not_starve_the_low(ageing, served_at):
    desk, began = Desk(ageing=ageing), {}
    for tick in range(600):
        if tick % 2 == 0:
            desk.submit(f"i{tick}")
        if tick == 30:
            desk.submit("b")
        if tick % 3 == 2:
            desk.finish()
        began.setdefault(desk.started[-1], desk.now)
        desk.after(1 / 30)
    assert began.get("b") == (served_at and pytest.approx(served_at, abs=0.15))


def test_an_old_backlog_of_low_priority_does_not_starve_the_high():
    desk = Desk(ageing="1s", max_wait="1d")
    desk.submit(" ".join(f"{kind}{n}" for n in range(20) for kind in "ib"))
    first = [name[0] for name in desk.finish_all(each=60).split()[:21]]
    assert "".join(first) == "i" + "biii" * 5


def test_a_reserved_slot_waits_for_its_class():
    desk = Desk(3, classes={"interactive": {"reserved_slots": 1}})
    desk.submit("b1 b2 b3")
    assert desk.running == ["b1", "b2"]
    desk.submit("i1 i2")
    desk.finish("b1")
    assert desk.running == ["b2", "i1", "i2"]


def test_a_cap_leaves_the_other_slots_to_lower_classes():
    desk = Desk(3, classes={"interactive": {"max_slots": 2}})
    desk.submit("i1 i2 i3 b1")
    assert desk.running == ["i1", "i2", "b1"]


def test_a_cap_needs_no_limit():
    desk = Desk(None, classes={"batch": {"max_slots": 1}})
    desk.submit("b1 b2 i1 i2")
    assert desk.running == ["b1", "i1", "i2"]


@pytest.mark.parametrize("policy", ["fifo", "priority", "deadline"])
def test_spare_only_yields_to_everyone_however_long_it_has_waited(policy):
    desk = Desk(policy=policy, ageing="1s", classes={"batch": {"spare_only": True}})
    desk.submit("b0 b1", deadline_at=1)
    desk.submit("l1 l2 l3 l4 l5")
    assert desk.finish_all(each=10) == "b0 l1 l2 l3 l4 l5 b1"


def test_tenants_take_turns_whoever_came_first():
    desk = Desk()
    desk.submit("i0 i1 i2 i3 i4", tenant="flood")
    desk.submit("ia ib", tenant="quiet")
    assert desk.finish_all() == "i0 ia i1 ib i2 i3 i4"


def test_tenants_share_time_and_not_turns():
    desk, held = Desk(max_wait="1d"), {"s": 0, "l": 0}
    for size in held:
        desk.submit(" ".join(f"i{size}{n}" for n in range(100)), tenant=size)
    for _ in range(100):
        size = desk.running[0][1]
        held[size] += (seconds := 10 if size == "l" else 1)
        desk.finish(after=seconds)
    assert abs(held["s"] - held["l"]) <= 10


def test_a_stream_of_new_tenants_does_not_starve_an_old_one():
    desk = Desk()
    desk.submit("i0 i1", tenant="old")
    for n in range(8):
        desk.submit(f"in{n}", tenant=str(n))
        desk.finish(after=1)
    assert "i1" in desk.started


def test_the_upstream_with_the_least_work_for_its_size_is_chosen():
    desk = Desk(None, "ab")
    desk.submit("i1", input_tokens=9000)
    desk.submit("i2 i3 i4 i5 i6")
    assert "".join(ticket.upstream for ticket in desk.tickets.values()) == "abbbba"

    desk = Desk(2, "ab")
    desk.scheduler.replicas.by_name["b"].setting = 6
    desk.submit("i1 i2 i3 i4")
    assert "".join(ticket.upstream for ticket in desk.tickets.values()) == "abbb"


def test_a_new_policy_orders_those_already_waiting():
    desk = Desk(policy="fifo")
    desk.submit("b0 b1 i1")
    desk.scheduler.configure(config(policy="priority"))
    assert desk.finish_all() == "b0 i1 b1"
