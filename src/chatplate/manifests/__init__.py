"""`kind: Model` documents: KubeAI's fields, and a few of ours."""

import re

GROUP = "chatplate.dev"
KUBEAI_GROUP = "kubeai.org"

_KIND = re.compile(r"""^(?:- |  )?kind: *["']?Model["']? *(?:#.*)?$|"kind"\s*:\s*"Model\"""", re.M)
_SPEC = re.compile(r'^(?:- |  )?spec:|"spec"\s*:', re.M)


def is_manifest(text: str) -> bool:
    return "kind" in text and bool(_KIND.search(text) and _SPEC.search(text))
