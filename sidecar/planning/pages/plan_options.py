"""A comparison of options, for the terminal and the page."""

from collections.abc import Iterator, Sequence

from sidecar import words
from sidecar.planning.cost.prices import money
from sidecar.planning.pages import (
    Block,
    Cell,
    Chart,
    ChartSeries,
    Document,
    Mark,
    Note,
    Section,
    TableBlock,
)
from sidecar.planning.pages import plan_words as say
from sidecar.planning.plan.options import BreakEven, Comparison, Size, SizedOption
from sidecar.planning.plan.sizing import MOST_FACTOR


def document(found: Comparison, sizes: dict[str, list[Size]]) -> Document:
    """`sizes` are charted: by option, its fewest replicas and the numbers next to that."""
    best = next((each for each in found.options if each.name == found.cheapest), None)
    answer = "No option is shown to meet the targets."
    if best and best.fewest:
        answer = (
            f"{best.name} is the cheapest that meets the targets"
            f"{'' if best.meets_targets else ' that can be judged'}:"
            f" {words.counted(best.fewest.replicas, 'replica')} for"
            f" {money(best.fewest.monthly_cost)} {found.currency} a month."
        )
    unjudged = (
        f"{each.name}: {why}" for each in found.options if (why := say.unjudged(each.targets))
    )
    stated = [each.name for each in found.options if each.is_stated]
    assumed = [
        *found.assumptions,
        *[f"the engine stated for {words.listed(stated)}"] * bool(stated),
        *(f"for {o.name}, {a}" for o in found.options if not o.is_stated for a in o.assumptions),
    ]
    columns = ("Option", "Targets", "Replicas", "GPUs", "On time", "Wait p95", "First token p95")
    table = TableBlock(
        (*columns, "Demand it can take", f"{found.currency} a month"),
        [_row(each) for each in found.options],
        text_columns=(0, 1),
    )
    checks = [(each.name, each.validation) for each in found.options if each.validation]
    sections = [
        Section("Options", [table, *_chart(found, sizes), *_option_notes(found.options)]),
        Section("Buy or rent", [_break_even(found, each) for each in found.break_even]),
        Section("Awaiting validation", list(say.validation_blocks(checks)), page_only=True),
    ]
    return Document(
        title="Options",
        headline=say.sentences(answer, *unjudged, say.assuming(assumed)),
        tone=say.VERDICTS[best.meets_targets if best else False].tone,
        subject=f"{words.listed(found.sources)}, at prices of {found.as_of}",
        notes=[say.targets_note(found.goals, found.options[0].targets), *map(Note, found.notes)],
        sections=sections,
    )


def _row(option: SizedOption) -> Sequence[str | Cell]:
    if (size := option.fewest) is None:
        return option.name, say.VERDICTS[False], "none", *[words.UNKNOWN] * 6
    return (
        option.name,
        say.VERDICTS[option.meets_targets],
        "≥ " * (option.meets_targets is None) + f"{size.replicas:,}",
        words.number(size.gpus),
        "≤ " * (option.meets_targets is None) + words.percent(size.on_time),
        words.duration(size.wait_p95),
        words.duration(size.first_token_p95),
        "≥ " * (option.growth == MOST_FACTOR) + say.times(option.growth)
        if option.growth
        else words.UNKNOWN,
        money(size.monthly_cost),
    )


def _option_notes(options: list[SizedOption]) -> Iterator[Note]:
    for each in options:
        if each.fewest is None:
            yield Note(f"{each.name}: {say.why_none(each.missed_even_alone)}.", "warn")
        elif each.validation and each.validation.reasons:
            why = "; ".join(each.assumptions or each.validation.reasons)
            yield Note(f"{each.name} is awaiting validation: {why}.")


def _break_even(found: Comparison, even: BreakEven) -> Note:
    price = next(each.purchase_price for each in found.options if each.name == even.buy)
    buying = f"Buying {even.buy} for {money(price)} {found.currency}"
    if even.months is None:
        return Note(f"{buying} never beats renting {even.rent}: it costs more to run.")
    return Note(
        say.sentences(
            f"{buying} beats renting {even.rent} after {words.number(even.months)} months of"
            f" constant use, and it lasts {words.number(even.life_months)}.",
            "So renting is cheaper."
            if even.hours_a_month is None
            else f"Below {words.number(even.hours_a_month)} hours of use a month, rent.",
        )
    )


def _chart(found: Comparison, sizes: dict[str, list[Size]]) -> Iterator[Block]:
    series = [
        ChartSeries(
            name,
            [size.monthly_cost for size in each],
            [size.on_time and size.on_time * 100 for size in each],
            "line+points",
            labels=[f"{size.replicas:,} ({words.duration(size.wait_p95)})" for size in each],
        )
        for name, each in sizes.items()
    ]
    marks = [Mark("goal", y=goal * 100) for goal in set(found.goals.values())]
    title = "On time by monthly cost. Each point gives the replicas, and the wait at p95"
    if series:
        yield Chart(title, series, f"{found.currency} a month", "% on time", marks, wide=True)
