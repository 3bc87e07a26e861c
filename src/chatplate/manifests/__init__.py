"""`kind: Model` documents: KubeAI's fields, and a few of ours."""

import re

GROUP = "chatplate.dev"
KUBEAI_GROUP = "kubeai.org"

# A misspelled kind counts too, or the whole file would be taken for the template that it holds.
_KIND = re.compile(r'^(?:- |  )?(?:kind|apiVersion):|"(?:kind|apiVersion)"\s*:', re.M)
_SPEC = re.compile(r'^(?:- |  )?spec:|"spec"\s*:', re.M)


def is_manifest(text: str) -> bool:
    return "spec" in text and bool(_KIND.search(text) and _SPEC.search(text))
