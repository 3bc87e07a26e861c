"""Run by vLLM's own Python: parses each reply of a JSON file as `vllm serve` would, with the given flags."""

import json
import re
import sys

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser.parser_manager import ParserManager


def tokenizer_for(texts):
    """Bytes, and a token for each marker, as the model's own vocabulary has."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: id for id, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.add_tokens(sorted(set(re.findall(r"<[^<>\s=]+>|\[[A-Z_/]+\]", " ".join(texts)))))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def parse(job):
    flags = dict(flag.partition("=")[::2] for flag in job["flags"])
    llama3 = "<|python_tag|>" if "<|start_header_id|>" in job["markers"] else ""  # its vocabulary has both
    tokenizer = tokenizer_for([job["reply"], job["markers"], llama3])
    request = ChatCompletionRequest(
        messages=[{"role": "user", "content": "Hi"}],
        tools=job["tools"],
        chat_template_kwargs=job["variables"],
    )
    parser = ParserManager.get_parser(
        flags.get("--tool-call-parser"), flags.get("--reasoning-parser"), "--enable-auto-tool-choice" in flags
    )(tokenizer, request.tools, chat_template_kwargs=job["variables"])
    reasoning, content, calls = parser.parse(job["reply"], request, True, tokenizer.encode(job["reply"]))
    calls = [[call.name, json.loads(call.arguments)] for call in calls or ()]
    return {"reasoning": (reasoning or "").strip(), "content": (content or "").strip(), "calls": calls}


def attempt(job):
    try:
        return parse(job)
    except Exception as error:
        return {"error": repr(error)}


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as jobs, open(sys.argv[2], "w", encoding="utf-8") as results:
        json.dump([attempt(job) for job in json.load(jobs)], results)
