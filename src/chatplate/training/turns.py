"""One turn as the model would have sampled it: the prompt that it would have had, and then its reply."""

from chatplate.errors import RefusalError, TemplateError
from chatplate.fitting.locating import reasoning_of
from chatplate.probing.reasoning import ReasoningFormat
from chatplate.prompt import Prompt
from chatplate.tokens.mask import Reply
from chatplate.training.sample import Part, Sample, cut, dropped_reasoning, until


def as_sampled(prompt: Prompt, position: int) -> Sample:
    """Mostly, the template's text for the turn starts with that prompt. If not, the two are joined."""
    asked, done = _renderings(prompt, position)
    reply = prompt.taught(next(reply for reply in reversed(done.replies) if reply.message == position))
    reasoning = prompt.format.reasoning
    dropped = dropped_reasoning(done, reply) if reasoning else []
    end = reply.text_end if reply.missing else reply.end

    if asked is None:
        before, written = cut(done, 0, reply.start), [cut(done, reply.start, end)]
    elif done.text.startswith(asked.text) and len(asked.text) <= reply.text_end and not dropped:
        before, written = cut(done, 0, len(asked.text)), [cut(done, len(asked.text), end)]
    elif reasoning:
        before, written = _with_reasoning(asked, done, reply._replace(end=end), reasoning, dropped)
    else:
        before, written = cut(asked), [cut(done, reply.start, end)]

    count, later = position + 1, prompt.calls_after(position)
    if later is not None and prompt.call_syntax.marker:
        # Mistral Nemo's template has no place for text beside calls, but the model writes both in one go.
        done = until(prompt, count := later + 1, False) if asked else prompt
        reply = next(reply for reply in reversed(done.replies) if reply.message == later)
        start = max(reply.start, done.text.find(prompt.call_syntax.marker, reply.start, reply.end))
        written.append(cut(done, start, reply.text_end if reply.missing else reply.end))
    written.append(Part(reply.missing))

    start, end = len(before.text), len(before.text) + sum(len(part.text) for part in written)
    is_last = asked and not reply.missing and (later is None or count > later)
    rest = [cut(done, reply.end)] if is_last else []
    return Sample(prompt, count, [before, *written, *rest], [Reply(start, end, position, start, end)])


def _renderings(prompt: Prompt, position: int) -> tuple[Prompt | None, Prompt]:
    """The turn's prompt, and the chat that ends with the turn. None and the whole, if that is refused."""
    try:
        if position == 0:
            return None, until(prompt, 1, False)
        asked, done = until(prompt, position, True), until(prompt, position + 1, False)
        reasoning, chat = prompt.format.reasoning, prompt.conversation
        if not (reasoning and (switch := reasoning.switch)) or switch.variable in (chat.variables or ()):
            return asked, done
        thinks = bool(reasoning_of(chat.messages[position], prompt.variant.fitter.checker.delimiters))
        if done.text.startswith(asked.text):
            if not (thinks and dropped_reasoning(done, done.replies[-1])):
                return asked, done
        elif not (thinks or reasoning.is_open_after(asked.text)):
            return asked, done
        # The default prompt could not have led to this turn, so reasoning was switched the other way.
        variables = {switch.variable: switch.on is thinks}
        return until(prompt, position, True, variables), until(prompt, position + 1, False, variables)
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
    return before, [*block, cut(done, reply.end - len(answer), reply.end)]
