"""One turn as the model would have sampled it: the prompt that it would have had, and then its reply."""

from chatplate.conversation import with_reasoning
from chatplate.errors import RefusalError, TemplateError
from chatplate.fitting.locating import reasoning_of
from chatplate.probing.alignment import markers_in
from chatplate.probing.reasoning import ReasoningFormat
from chatplate.prompt import Prompt
from chatplate.tokens.mask import Reply
from chatplate.training.splice import Part, Splice, cut, dropped_reasoning, prompt_for, until, with_chat


def as_sampled(prompt: Prompt, position: int) -> Splice:
    """Mostly, the template's text for the turn starts with that prompt. If not, the two are joined."""
    later = joined_calls(prompt, position)
    count = (later if later and prompt.format.turn.goes_on else position) + 1
    asked, done = _renderings(_reasoning_first(prompt, position, later, count), position, count)
    reply = _reply_at(done, position)
    if count > position + 1:
        reply = _reply_at(done, count - 1)._replace(
            start=reply.start, message=position, header_end=reply.header_end
        )
    else:
        reply = prompt.taught(reply)
    reasoning = prompt.format.reasoning
    dropped = dropped_reasoning(done, reply) if reasoning else []
    end = reply.text_end if reply.missing else reply.end

    if asked is None:
        before, written = cut(done, 0, reply.start), [cut(done, reply.start, end)]
    elif done.text.startswith(asked.text) and len(asked.text) <= reply.text_end and not dropped:
        before, written = cut(done, 0, len(asked.text)), [cut(done, len(asked.text), end)]
    else:
        own = reply._replace(start=_past_asides(done, reply), end=end)
        before, written = cut(asked), [cut(done, own.start, end)]
        if reasoning:
            before, written = _with_reasoning(asked, done, own, reasoning, dropped)

    if later and later >= count:
        done = until(prompt, count := later + 1, False) if asked else prompt
        reply = _reply_at(done, later)
        start = max(reply.start, done.text.find(prompt.call_syntax.marker, reply.start, reply.end))
        written.append(cut(done, start, reply.text_end if reply.missing else reply.end))
    is_skipped = not any(part.text for part in written)  # an empty answer, where the model would just stop
    written.append(Part(prompt.format.turn.answer_close if is_skipped else reply.missing))

    start, end = len(before.text), len(before.text) + sum(len(part.text) for part in written)
    has_stop = not (reply.missing or is_skipped) and prompt.calls_after(count - 1) is None
    rest = [cut(done, reply.end)] if asked and has_stop else []
    return Splice(prompt, count, [before, *written, *rest], [Reply(start, end, position, start, end)])


def joined_calls(prompt: Prompt, position: int) -> int | None:
    """The calls that the model would write straight after this text, though fitting has parted the two.

    Mistral Nemo's template has no place for both. Llama's bare JSON is no call after text, so it stays apart.
    """
    later = prompt.calls_after(position)
    return later if later and (prompt.format.turn.goes_on or markers_in(prompt.call_syntax.marker)) else None


def _reply_at(prompt: Prompt, position: int) -> Reply:
    return next(reply for reply in reversed(prompt.replies) if reply.message == position)


def _reasoning_first(prompt: Prompt, position: int, later: int | None, count: int) -> Prompt:
    """Fitting leaves a parted turn's reasoning with its calls, but the model writes it before the text."""
    chat = prompt.conversation
    if not (later and later >= count and (reasoning := chat.messages[later].get("reasoning_content"))):
        return prompt
    messages = chat.messages.copy()
    messages[position] = with_reasoning(messages[position], reasoning)
    return with_chat(prompt, chat.with_messages(messages), prompt.text)


def _past_asides(done: Prompt, reply: Reply) -> int:
    """Gemma 4 writes the text beside a call after the call's result, where it looks like the next reply's."""
    earlier = (
        m for m in reversed(done.conversation.messages[: reply.message]) if m.get("role") == "assistant"
    )
    last = next(earlier, {})
    texts = done.texts if last.get("content") else ()
    ends = [end for start, end, owner in texts if reply.start <= start < reply.end and owner != reply.message]
    if not ends:
        return reply.start
    rest = done.text[ends[-1] :].lstrip().removeprefix(done.format.turn.end).lstrip()
    return len(done.text) - len(rest)


def _renderings(prompt: Prompt, position: int, count: int) -> tuple[Prompt | None, Prompt]:
    """The turn's prompt, and the chat that ends with the turn. None and the whole, if that is refused."""
    try:
        if position == 0:
            return None, until(prompt, count, False)
        asked, done = prompt_for(prompt, position), until(prompt, count, False)
        if asked.text.startswith(done.text) and done.conversation.messages[position].get("content"):
            return None, prompt  # YandexGPT leaves out an answer that ends the chat
        reasoning, chat = prompt.format.reasoning, prompt.conversation
        if not (reasoning and (switch := reasoning.switch)) or switch.variable in (chat.variables or ()):
            return asked, done
        thinks = bool(reasoning_of(chat.messages[position], prompt.variant.fitter.checker.delimiters))
        if done.text.startswith(asked.text):
            if not (thinks and dropped_reasoning(done, _reply_at(done, position))):
                return asked, done
        elif not (thinks or reasoning.is_open_after(asked.text)):
            return asked, done
        # The default prompt could not have led to this turn, so reasoning was switched the other way.
        variables = {switch.variable: switch.on is thinks}
        return prompt_for(prompt, position, variables), until(prompt, count, False, variables)
    except TemplateError as error:
        if type(error) not in (TemplateError, RefusalError):
            raise
        return None, prompt


def _with_reasoning(
    asked: Prompt, done: Prompt, reply: Reply, tags: ReasoningFormat, dropped: list[str]
) -> tuple[Part, list[Part]]:
    """For a prompt that opens or closes a block of reasoning, or a template that drops the turn's own."""
    message, text = done.conversation.messages[reply.message], done.text
    is_open = tags.is_open_after(asked.text)
    thinks = bool(reasoning_of(message, done.variant.fitter.checker.delimiters))
    before = cut(asked)
    if thinks and not is_open:  # take back the empty block that would have kept the model from thinking
        opening = asked.encoder.finder.opening_of(asked.text, asked.conversation) or ""
        places = [opening.index(tag) for tag in (tags.open.strip(), tags.close.strip()) if tag in opening]
        before = cut(asked, 0, len(asked.text) - len(opening) + min(places, default=len(opening)))
    if thinks and not dropped:
        opened = text.find(tags.open.strip(), reply.header_end, reply.start)
        return before, [cut(done, reply.start if is_open or opened < 0 else opened, reply.end)]

    body = text[reply.start : reply.end]
    if not thinks and (not is_open or body.lstrip().startswith(tags.close.strip())):
        return before, [cut(done, reply.start, reply.end)]
    # DeepSeek R1's template shows only the bare tags. Its model puts line breaks round the closing one too.
    opening, closing = tags.open, tags.close
    if opening.endswith("\n") and closing == closing.strip() and not tags.kept:
        closing = f"\n{closing}\n\n"
    thought, content = "\n\n".join(dropped), message.get("content")
    answer = tags.skip_in(body)
    if thinks and type(content) is str and not message.get("reasoning_content"):  # as the caller spelled it
        head, _, tail = content.partition(thought)
        rest = tail.lstrip().removeprefix(tags.close.strip())
        if rest != tail.lstrip():
            closing, answer = tail[: len(tail) - len(rest.lstrip())], answer.lstrip()
            opening = head.lstrip() if head.strip() == opening.strip() else opening
    block = [Part("" if is_open else opening), Part(thought, message=reply.message), Part(closing)]
    start = reply.end - len(answer)
    # Granite 3.3 wraps the answer that follows reasoning, which its template only asks for.
    opener = next((tag for tag in tags.answer_openers if tag.replace("<", "</", 1) in tags.strays), None)
    if thinks and opener and "tool_calls" not in message and not answer.lstrip().startswith(opener):
        wrapped = Part(opener), cut(done, start, reply.text_end), Part(opener.replace("<", "</", 1))
        return before, [*block, *wrapped, cut(done, reply.text_end, reply.end)]
    return before, [*block, cut(done, start, reply.end)]
