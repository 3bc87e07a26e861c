"""Which stretches of a prompt the model would have written."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from chatplate.conversation import Conversation, Message
from chatplate.conversation.content import function_of
from chatplate.format import Format
from chatplate.probing.markers import MARKER, agreement, atoms, is_marker
from chatplate.probing.turn import Header
from chatplate.tokens.controls import ControlTokens, any_of
from chatplate.tokens.tracer import Stretch


class Reply(NamedTuple):
    """An assistant's turn, from where its prompt ends to its stop token."""

    start: int
    end: int
    message: int  # its place in the conversation
    header_end: int
    text_end: int  # where it ends without the stop token and what leads up to that
    # Where the template leaves the stop token out: what the model writes in place of all after `text_end`.
    missing: str = ""

    def moved(self, by: int) -> Reply:
        start, end, message, header_end, text_end, missing = self
        return Reply(start + by, end + by, message, header_end + by, text_end + by, missing)


class ReplyFinder:
    """Looks for headers and stop tokens only between the traced texts, so no message can imitate one."""

    def __init__(self, format: Format, end_tokens: Sequence[str], controls: ControlTokens) -> None:
        self._turn = turn = format.turn
        stops = {turn.end, turn.call_end, *filter(is_marker, format.stop), *end_tokens}
        self.stop = re.compile(any_of(filter(None, stops)))
        results = format.tools and format.tools.results
        result = (results.opening + results.before).partition("{{")[0].strip() if results else ""
        header = turn.header_with_tools.text
        opener = first[0] if (first := MARKER.match(header)) else header
        self._opener = re.compile(any_of(text for text in (result, opener) if len(text) > 1))  # of any turn
        headers = (turn.header, turn.header_with_tools, turn.header_after_result)
        is_alike = len({text for text, _ in headers}) == 1 and controls.pattern.search(header)
        self._only_header = header if is_alike else ""
        # Some templates indent a header in one place and not in another.
        self._patterns = {
            text: re.compile(r"\s*".join(map(re.escape, text.split())) or "(?!)") for text, _ in headers
        }

    def after_headers(self, chat: Conversation, prompt: str) -> list[Stretch] | None:
        """The assistant's texts and the names of its calls, if each turn has a header with a control token.

        That spares most prompts the rendering that a trace takes. No caller's text may spell a token.
        """
        header, texts = self._only_header, []
        turns = [n for n, message in enumerate(chat.messages) if message.get("role") == "assistant"]
        if not header or prompt.count(header) != len(turns) + chat.add_generation_prompt:
            return None
        start = prompt.find(header)
        for index in turns:
            message, end = chat.messages[index], start + len(header)
            start = prompt.find(header, end)
            limit = start if start > 0 else len(prompt)
            limit = stop.start() if (stop := self.stop.search(prompt, end, limit)) else limit
            words = [message.get("reasoning_content"), message.get("content")]
            words += (function_of(call).get("name") for call in message.get("tool_calls") or ())
            for word in filter(None, words) if any(words) else [""]:
                word = word.strip() if type(word) is str else ""
                if not word or (place := prompt.find(word, end, limit)) < 0:
                    return None
                texts.append(Stretch(place, end := place + len(word), index))
        return texts

    def headers(self) -> re.Pattern[str]:
        return re.compile("|".join(pattern.pattern for pattern in self._patterns.values()))

    def opening_of(self, prompt: str, chat: Conversation) -> str | None:
        """What follows the header that ends `chat`'s prompt, if one does."""
        header = self._header(chat, len(chat.messages))
        matches = list(self._patterns[header.text].finditer(prompt, max(0, len(prompt) - 1000)))
        return prompt[matches[-1].end() :] if matches else None

    def find(
        self,
        chat: Conversation,
        prompt: str,
        texts: list[Stretch],
        injected: Collection[int],
        opening: str | None,
    ) -> Iterator[Reply]:
        """`opening` stands for the usual one, where variables or a flag such as `/no_think` may change it."""
        messages = chat.messages
        firsts = {text.message: number for number, text in reversed(list(enumerate(texts)))}
        number = done = 0
        for index, message in enumerate(messages):
            if message.get("role") != "assistant":
                continue
            # Others' texts come first. Then its own, if it has any that could be traced.
            goal = firsts.get(index, -1)
            while number < len(texts) and (
                number < goal or (goal < 0 and (texts[number].message or 0) < index)
            ):
                if messages[texts[number].message or 0].get("role") != "assistant":
                    done = max(done, texts[number].end)
                number += 1
            first = number
            while number < len(texts) and texts[number].message == index:
                number += 1
            own = texts[first:number]
            limit = texts[number].start if number < len(texts) else len(prompt)

            header_end, start = self._start(chat, index, prompt, done, own, limit, opening)
            said = max(start, _text_end(message, prompt, own[-1])) if own else start
            if chat.continue_final_message and index == len(messages) - 1:
                text_end, done, missing = len(prompt), len(prompt), ""
            elif start == done and not (own or message.get("tool_calls")):  # the template skips an empty turn
                text_end, missing = done, ""
            else:
                text_end, done, missing = self._end(message, prompt, said, limit, injected)
            yield Reply(start, done, index, header_end, text_end, missing)

    def _header(self, chat: Conversation, index: int) -> Header:
        turn = self._turn
        if index and chat.messages[index - 1].get("role") not in ("user", "system", "developer", "assistant"):
            return turn.header_after_result
        return turn.header_with_tools if chat.tools else turn.header

    def _start(
        self,
        chat: Conversation,
        index: int,
        prompt: str,
        low: int,
        own: list[Stretch],
        limit: int,
        opening: str | None,
    ) -> tuple[int, int]:
        """Where the header ends, and where the model's prompt would have."""
        header, usual = self._header(chat, index), self._turn.header_with_tools
        high = own[0].start if own else limit
        match = self._patterns[header.text].search(prompt, low, high)
        if match and header.text != usual.text and header is self._turn.header_after_result:
            # Mistral's `[/TOOL_RESULTS]` follows each result, and the reply the last.
            *_, match = self._patterns[header.text].finditer(prompt, low, high)
        match = match or self._patterns[usual.text].search(prompt, low, high)
        if not match:
            goes_on = index > 0 and chat.messages[index - 1].get("role") == "assistant"
            start = low if goes_on or not own or "tool_calls" in chat.messages[index] else high
            return start, start
        if opening is None or header.opening != usual.opening:
            opening = header.opening
        if prompt.startswith(opening, match.end()):
            return match.end(), match.end() + len(opening)
        # A past turn may have only some of it: DeepSeek's `</think>` for the prompt's `<think></think>`.
        start = match.end()
        reasoning = self._turn.reasoning
        if reasoning and prompt.startswith(closer := reasoning.close.strip(), start):
            opening += closer  # GLM 5's `</think>` alone is the prompt for a turn with no reasoning
        for atom in atoms(opening):
            place = prompt.find(atom, start, start + 1 if atom.isspace() else high)
            if place >= 0 and not prompt[start:place].strip():
                start = place + len(atom)
        return match.end(), start

    def _end(
        self, message: Message, prompt: str, said: int, limit: int, injected: Collection[int]
    ) -> tuple[int, int, str]:
        """A reply's `text_end`, `end` and `missing`. Its last traced text ends at `said`."""
        turn, calls = self._turn, message.get("tool_calls")
        if not calls and turn.answer_close and prompt.startswith(turn.answer_close, said):
            return said, said + len(turn.answer_close), ""
        stops = (stop for stop in self.stop.finditer(prompt, said, limit) if stop.start() not in injected)
        stop = next(stops, None)
        if calls:
            # Command R+ leaves the stop token out after calls, so the next one ends somebody else's turn.
            end = self._next_turn(prompt, said, stop.end() if stop else limit, injected)
            if stop and stop.start() <= end:
                return stop.start(), stop.end(), ""
            end = said + len(prompt[said:end].rstrip())
            return end, end, turn.call_end
        # Llama Guard writes its instructions between an answer and the next stop token.
        if stop and not (message.get("content") and MARKER.sub("", prompt[said : stop.start()]).strip()):
            return stop.start(), stop.end(), ""
        if not message.get("content") and turn.past_close:  # all that is left of the turn is its closing
            said = max(said, prompt.find(turn.past_close, said, limit))
        return said, said + len(turn.past_close) * prompt.startswith(turn.past_close, said), turn.answer_close

    def _next_turn(self, prompt: str, said: int, limit: int, injected: Collection[int]) -> int:
        matches = self._opener.finditer(prompt, said, limit)
        return next((match.start() for match in matches if match.start() not in injected), limit)


def _text_end(message: Message, prompt: str, last: Stretch) -> int:
    """Past the space or the tag that ends the content, which a trace leaves out."""
    content = message.get("content")
    if type(content) is not str or "tool_calls" in message or last.start == last.end:
        return last.end
    _, found, rest = content.rpartition(prompt[max(last.start, last.end - 32) : last.end])
    return last.end + (agreement(rest, prompt[last.end : last.end + len(rest)]) if found and rest else 0)
