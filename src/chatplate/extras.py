"""Optional dependencies."""

from importlib.util import find_spec

from chatplate.errors import Error

_PACKAGES = {
    "serve": ("aiohttp", "jsonschema_rs", "prometheus_client"),
    "s3": ("boto3",),
    "kube": ("kopf", "lightkube"),
    "data": ("pyarrow",),
}


def require_extra(extra: str, purpose: str) -> None:
    """Raise an error that gives the install command, unless `extra` is installed."""
    if not all(find_spec(package) for package in _PACKAGES[extra]):
        raise Error(f"{purpose} needs the {extra!r} extra: pip install 'chatplate[{extra}]'")
