"""Sizes and prices each option of a file, such as two machines, on one demand."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import asdict, replace

from sidecar.config import Config, parse_config
from sidecar.config.checks import check
from sidecar.config.convert import SettingError, convert
from sidecar.config.schema import ConfigSection, Energy, Money, Prices, Purchase
from sidecar.config.values import OptionalText
from sidecar.planning.calibrate.spec import EngineSpec
from sidecar.planning.cost.prices import price_notes
from sidecar.planning.errors import InputError, located_yaml
from sidecar.planning.plan import sizing
from sidecar.planning.plan.prediction import timings_of
from sidecar.planning.plan.question import PlanOptions, changes_asked, engine_assumed
from sidecar.planning.plan.result import notes_of
from sidecar.planning.plan.study import Study
from sidecar.planning.plan.targets import Target
from sidecar.planning.plan.validation import Validation, validation_of
from sidecar.planning.simulate import PlanError
from sidecar.planning.simulate.run import finite
from sidecar.planning.traces import Trace
from sidecar.telemetry.prices import HOURS_A_MONTH, hourly


class _Entry(EngineSpec, frozen=True, kw_only=True):
    name: OptionalText
    gpus: Annotated[float, msgspec.Meta(ge=0.001, le=10_000)] = 1
    gpu_hour: Money | None = None
    purchase: Purchase | None = None
    energy: Energy | None = None
    upkeep_per_month: Money | None = None


class _File(ConfigSection, frozen=True, kw_only=True):
    currency: OptionalText
    as_of: date
    options: Annotated[list[_Entry], msgspec.Meta(min_length=1)]


class Option(msgspec.Struct):
    name: str
    engine: EngineSpec
    prices: Prices
    # Its file, line and key, for an error.
    place: str


class Size(msgspec.Struct, kw_only=True):
    replicas: int
    gpus: float
    on_time: float | None
    wait_p95: float | None
    first_token_p95: float | None
    monthly_cost: float


class SizedOption(msgspec.Struct, kw_only=True):
    name: str
    # None if no target is missed, but one cannot be judged.
    meets_targets: bool | None
    targets: list[Target]
    # Its speeds were stated, and not calibrated.
    is_stated: bool
    assumptions: list[str]
    # These are None if no number of replicas would do.
    fewest: Size | None = None
    growth: float | None = None
    purchase_price: float | None = None
    validation: Validation | None = None
    missed_even_alone: dict[str, float] = {}


class BreakEven(msgspec.Struct, kw_only=True):
    buy: str
    rent: str
    # Of constant use, until the rent has cost as much. None if it never would.
    months: float | None
    life_months: float
    # Buying is cheaper over its life if rented replicas would run for longer than this.
    hours_a_month: float | None


class Comparison(msgspec.Struct, kw_only=True):
    sources: tuple[str, ...]
    currency: str
    as_of: date
    assumptions: list[str]
    goals: dict[str, float]
    options: list[SizedOption]
    cheapest: str | None
    # Each purchase against the cheapest rent.
    break_even: list[BreakEven]
    notes: list[str]


def read_options(file: Path) -> list[Option]:
    with located_yaml(file) as (document, place_of):
        given = convert(document, _File)
        options: list[Option] = []
        for number, entry in enumerate(given.options):
            at, name = ("options", number), " ".join(entry.name.split())
            if name.casefold() in (other.name.casefold() for other in options):
                raise SettingError((*at, "name"), f"{name!r} names two options")
            place = f"{place_of(at)}: options[{number}]"
            options.append(Option(name, _engine(entry, file, at), _prices(given, at), place))
    return options


def _engine(entry: _Entry, file: Path, at: tuple[str, int]) -> EngineSpec:
    engine = EngineSpec(**{key: getattr(entry, key) for key in EngineSpec.__struct_fields__})
    try:
        engine.check()
    except PlanError as error:
        raise SettingError(at, str(error)) from None
    return replace(engine, calibrate=[file.parent / path for path in engine.calibrate])


def _prices(given: _File, at: tuple[str, int]) -> Prices:
    entry = given.options[at[1]]
    if entry.gpu_hour is None and entry.purchase is None:
        raise SettingError(at, "needs gpu_hour or purchase")
    prices = Prices(
        **{key: (asdict(given) | asdict(entry))[key] for key in Prices.__struct_fields__}
    )
    try:
        check(replace(parse_config({}), prices=prices))
    except SettingError as error:
        key = error.at[-1]
        raise SettingError((key,) if key == "currency" else (*at, key), str(error)) from None
    return prices


def studies_of(
    options: list[Option], question: PlanOptions, trace: Trace, config: Config
) -> Iterator[Study]:
    """One for each option. Those with the same engine share theirs, and so its runs."""
    studies: dict[str, Study] = {}
    for option in options:
        try:
            if (key := repr(option.engine)) not in studies:
                studies[key] = question.study(trace, replace(config, overflow=None), option.engine)
        except InputError as error:
            raise InputError(f"{option.place}: {error}") from None
        yield studies[key]


def compare(options: list[Option], studies: list[Study]) -> Comparison:
    found = [_sized(option, study) for option, study in zip(options, studies, strict=True)]
    # One that is judged by only some of the default targets ranks only among its like.
    is_unsure = all(study.unjudged and study.can_size for study in studies)
    able = [
        (option, each.fewest)
        for option, each in zip(options, found, strict=True)
        if each.fewest and (each.meets_targets or is_unsure)
    ]
    able.sort(key=lambda each: each[1].monthly_cost)
    rented = [each for each in able if not each[0].prices.purchase][:1]
    first = studies[0]
    notes = [f"{each.name}: {note}" for each in options for note in price_notes(each.prices)]
    return Comparison(
        sources=first.trace.sources,
        currency=str(options[0].prices.currency),
        as_of=options[0].prices.as_of,
        assumptions=list(changes_asked(first)),
        goals={name: first.scenario.config.classes[name].goal for name in first.demand.classes},
        options=found,
        cheapest=able[0][0].name if able else None,
        break_even=[found for buy in able for rent in rented for found in _break_even(*buy, *rent)],
        notes=[*dict.fromkeys(note for study in studies for note in notes_of(study)), *notes],
    )


def size_of(option: Option, study: Study, replicas: int) -> Size:
    runs, timings = study.on_whole(study.scenario.but(replicas=replicas)), timings_of(study)
    return Size(
        replicas=replicas,
        gpus=replicas * option.prices.gpus,
        on_time=runs.mean(lambda run: run.on_time_share),
        wait_p95=finite(runs.mean(timings["wait_p95"])),
        first_token_p95=finite(runs.mean(timings["first_token_p95"])),
        monthly_cost=sizing.monthly_cost(option.prices, replicas),
    )


def _sized(option: Option, study: Study) -> SizedOption:
    replicas = sizing.fewest_replicas(study, study.scenario)
    found = SizedOption(
        name=option.name,
        meets_targets=study.verdict(replicas is not None),
        targets=study.targets,
        is_stated=study.calibration is None,
        assumptions=list(engine_assumed(study)),
    )
    if replicas is None:
        return replace(found, missed_even_alone=sizing.missed_even_alone(study, study.scenario))
    scenario, purchase = study.scenario.but(replicas=replicas), option.prices.purchase
    return replace(
        found,
        fewest=size_of(option, study, replicas),
        growth=sizing.largest_factor(study, scenario, 1.0) if study.can_size else None,
        purchase_price=purchase and purchase.price * replicas,
        validation=validation_of(study, scenario),
    )


def _break_even(buy: Option, bought: Size, rent: Option, rented: Size) -> Iterator[BreakEven]:
    """Rent and energy are paid for the hours of use. A purchase and upkeep are paid regardless."""
    if (purchase := buy.prices.purchase) is None:
        return
    owning, renting = hourly(buy.prices), hourly(rent.prices)
    price, life_months = purchase.price * bought.replicas, purchase.life_years * 12
    saved_a_month = rented.monthly_cost - (bought.monthly_cost - price / life_months)
    energy = bought.replicas * (owning.energy_assumed or 0)
    saved_an_hour = rented.replicas * (renting.total - (renting.upkeep or 0)) - energy
    # What buying costs more in a month with no use.
    unused = bought.monthly_cost - rented.monthly_cost + saved_an_hour * HOURS_A_MONTH
    pays = saved_an_hour > 0 and bought.monthly_cost <= rented.monthly_cost
    yield BreakEven(
        buy=buy.name,
        rent=rent.name,
        months=price / saved_a_month if saved_a_month > 0 else None,
        life_months=life_months,
        hours_a_month=max(0.0, unused / saved_an_hour) if pays else None,
    )
