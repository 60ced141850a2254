"""Token counts as an engine reports them."""

from typing import NamedTuple

_IMPLAUSIBLE = 10**9


class Usage(NamedTuple):
    """`input` includes `cached`, and `output` includes `reasoning`. None is not reported."""

    input: int | None = None
    cached: int | None = None
    output: int | None = None
    reasoning: int | None = None

    def updated(self, newer: "Usage") -> "Usage":
        """Engines report running totals, so a newer count replaces the older one."""
        return Usage(*map(_newer, self, newer))


NO_USAGE = Usage()


def _newer(old: int | None, new: int | None) -> int | None:
    if new is None or not 0 <= new < _IMPLAUSIBLE:
        return old
    # Some servers fill in a zero for what an event does not restate.
    return new or old or 0


def with_parts_included(usage: Usage, total: int | None) -> Usage:
    """Some servers count reasoning, cached tokens or one whole side only in the total."""
    prompt, cached, output, reasoning = usage
    if total and prompt is None and output and total > output:
        return usage._replace(input=total - output)
    if total and output is None and prompt and total > prompt:
        return usage._replace(output=total - prompt)
    if prompt is None or output is None:
        return usage
    uncounted = total - prompt - output if total and prompt else 0
    if cached and (cached > prompt or cached == uncounted != reasoning):
        prompt, uncounted = prompt + cached, uncounted - cached
    if reasoning and (reasoning > output or reasoning == uncounted):
        output += reasoning
    elif reasoning is None and uncounted > 0:  # Gemini shows its thinking only in the total.
        output, reasoning = output + uncounted, uncounted
    return Usage(prompt, cached, output, reasoning)


def sum_of_choices(by_choice: dict[int, Usage], choices_per_prompt: int) -> Usage:
    """Each choice has its own output, but the choices of one prompt share its input."""
    prompts = {index // choices_per_prompt: usage for index, usage in by_choice.items()}.values()
    return Usage(
        input=_sum([usage.input for usage in prompts]),
        cached=_sum([usage.cached for usage in prompts]),
        output=_sum([usage.output for usage in by_choice.values()]),
        reasoning=_sum([usage.reasoning for usage in by_choice.values()]),
    )


def _sum(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
