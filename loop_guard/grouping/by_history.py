"""The step that a request goes on from, by its messages alone: for a reply that no id names."""

from collections.abc import Callable

from loop_guard.grouping import links
from loop_guard.history import USER, History, spoken
from loop_guard.runs import Tip

LONG_CHARS = 80
"""Shorter words are the same in many conversations."""
OWN_WORDS_CHARS = 400
"""A reply of this length is seldom a stock one, which other questions get too."""


class ByHistory:
    """One try, which takes `entries` for the echo of a reply. `tips` gives those that have a link."""

    def __init__(
        self,
        history: History,
        entries: range,
        asker: links.Asker,
        tips: Callable[[int], list[Tip]],
        run_is_certain: bool,
    ) -> None:
        self._history, self._entries, self._asker = history, entries, asker
        self._tips, self._run_is_certain = tips, run_is_certain
        self._echo, self._said = history.joined(entries), spoken(history.keys[: entries.start])
        self._echo_chars = len(self._echo.text) + sum(len(call.arguments) for call in self._echo.calls)
        self._reply = links.reply_hash(self._echo)
        self._prefix = links.prefix_link(asker.project, self._said)
        self.exact_link = links.exact_link(asker, self._prefix, self._reply)
        self.is_guess = False
        """Set by `find`: a free step with the exact link would have more right, and memory has none."""

    def find(self) -> Tip | None:
        if twins := self._tips(self.exact_link):
            twins = self._with_these_ids(twins)
            tip = self._free(twins) or self._in_a_rut()
            self.is_guess = tip is None
            return tip or self._taken_again(twins)
        self.is_guess = True
        alike = self._tips(self._prefix)
        return (
            self._likeliest(self._with_these_ids([tip for tip in alike if tip.resume.reply == self._reply]))
            or self._likeliest([tip for tip in alike if self._is_made_of(tip)])
            or self._after_trimming()
            or self._after_a_passing_message()
        )

    def _with_these_ids(self, twins: list[Tip]) -> list[Tip]:
        """Ids that prove nothing by themselves can still tell twins apart."""
        ids = [call.id for call in self._echo.calls]
        return [tip for tip in twins if ids == [call.call_id for call in tip.span.calls]] or twins

    def _is_made_of(self, tip: Tip) -> bool:
        echo, history = self._echo, self._history
        if 0 < len(echo.calls) < len(tip.span.calls):  # some clients put each result right after its call
            echo = history.joined(range(self._entries.start, len(history.keys)))
        return links.echoes(echo, tip)

    def _likeliest(self, tips: list[Tip]) -> Tip | None:
        if len(tips) > 1:
            tips = list(filter(self._asked_alike, tips))
        return self._free(tips) or self._taken_again(tips)

    def _asked_alike(self, tip: Tip) -> bool:
        return tip.resume.setting == self._asker.setting and tip.fits_key(self._asker.credential)

    def _free(self, tips: list[Tip]) -> Tip | None:
        tip = next((tip for tip in reversed(tips) if tip.is_free), None)
        if tip is None or self._run_is_certain or self._asked_alike(tip):
            return tip
        if tip.depth > 1 or tip.span.calls or tip.resume.reply_chars >= LONG_CHARS:
            return tip
        # Instructions change when they hold the time, but a greeting is no proof of that.
        keys, message = self._history.keys, self._history.message
        said_chars = sum(len(message(i).text) for i in range(self._entries.start) if keys[i][0] == USER)
        return tip if tip.fits_key(self._asker.credential) and said_chars >= LONG_CHARS else None

    def _taken_again(self, tips: list[Tip]) -> Tip | None:
        """Going on from a step twice (a reply made again, an edited message) takes more than one exchange,
        or the very request that followed it, whose reply may have been lost."""
        if len({tip.agent.run for tip in tips}) > 1:
            tips = [tip for tip in tips if tip.agent.keys == self._history.keys]
        for tip in tips:
            resent = tip.span.calls and tip.agent.keys == self._history.keys
            if self._run_is_certain or ((tip.depth > 1 or resent) and tip.fits_key(self._asker.credential)):
                return tip
        return None

    def _same_last_exchange(self) -> list[Tip]:
        tips = self._tips(links.window_link(self._asker.project, self._said, self._reply))
        return [tip for tip in tips if tip.is_free and tip.fits_key(self._asker.credential)]

    def _in_a_rut(self) -> Tip | None:
        """A window over steps that are all alike reads as the run's beginning, and is its newest step."""
        tips = filter(self._asked_alike, self._same_last_exchange())
        return _only([tip for tip in tips if set(spoken(tip.agent.keys)) <= set(self._history.keys)])

    def _after_trimming(self) -> Tip | None:
        """The client dropped or shortened older messages, so only the last exchange is as it was."""
        said, long, fitting = self._said, self._echo_chars >= LONG_CHARS, []
        for tip in self._same_last_exchange():
            known = set(tip.agent.keys)
            shared = sum(key in known for key in said)
            same_start = bool(said) and said[0] in known
            same_work = shared == len(said) or (same_start and said[0][0] == USER and bool(self._echo.calls))
            if (long and (same_start or shared == len(said))) or (shared > 2 and (long or same_work)):
                fitting.append(tip)
        return _only(fitting)

    def _after_a_passing_message(self) -> Tip | None:
        """The client did not keep the last message as it sent it: a note, or a question with its context."""
        asker, said, history = self._asker, self._said, self._history
        if not said or self._entries != history.reply_before(len(history.keys)):
            return None
        dropped, replaced = self._tips(links.stem_link(asker, self._prefix, self._reply)), []
        if said[-1][0] == USER and (len(said) > 3 or self._echo_chars >= OWN_WORDS_CHARS):
            stem = links.prefix_link(asker.project, said[:-1])
            replaced = self._tips(links.stem_link(asker, stem, self._reply))
        tip = _only([tip for tip in dropped + replaced if tip.is_free])
        if tip is None or (tip.depth == 1 and tip in replaced and not self._asked_alike(tip)):
            return None
        return self._free([tip])


def _only(tips: list[Tip]) -> Tip | None:
    return tips[0] if len(tips) == 1 else None
