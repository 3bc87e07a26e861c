"""transformers, as the reference for every Jinja prompt."""

from functools import cache

SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


@cache
def _tokenizer():
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))


def transformers_render(source, messages, variables=None, special_tokens=SPECIAL_TOKENS, **options):
    return _tokenizer().apply_chat_template(
        messages, chat_template=source, tokenize=False, **options, **{**special_tokens, **(variables or {})}
    )


def outcome(failure, function, *args, **kwargs):
    """What a function returns, or None if it raises this kind of error."""
    try:
        return function(*args, **kwargs)
    except failure:
        return None
