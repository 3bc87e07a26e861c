"""`kind: Model` documents: KubeAI's fields, and a few of ours."""

import re

GROUP = "chatplate.dev"
KUBEAI_GROUP = "kubeai.org"

# Either key will do, or a slip in the other would have the whole file taken for the template that it holds.
_KIND = re.compile(
    r"""(?:^(?:- |  )?|")(?:kind"?\s*:\s*["']?model\b"""
    rf"""|apiVersion"?\s*:\s*["']?(?:{GROUP}|{KUBEAI_GROUP})/)""",
    re.M | re.I,
)
_SPEC = re.compile(r'^(?:- |  )?spec:|"spec"\s*:', re.M)


def is_manifest(text: str) -> bool:
    return "spec" in text and bool(_KIND.search(text) and _SPEC.search(text))
