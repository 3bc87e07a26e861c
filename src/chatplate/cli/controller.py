"""`chatplate controller`."""

lazy import asyncio

import click

from chatplate.cli.log import start_server_log
from chatplate.extras import require_extra
lazy from chatplate.kube.controller import control


@click.command("controller")
@click.option(
    "-n", "--namespace", help="The namespace to watch, which must be KubeAI's.  [default: the current one]"
)
@click.option(
    "--allow",
    multiple=True,
    metavar="PREFIX",
    envvar="CHATPLATE_ALLOW",
    help="Let templates come from here, such as s3://bucket/folder, hf://owner or hf://. Repeat it for more. "
    "Without it, only ConfigMaps can be named.",
    show_envvar=True,
)
@click.option(
    "--poll",
    type=click.FloatRange(0.1),
    default=60,
    metavar="SECONDS",
    show_default=True,
    help="How often to look for changed templates on S3 and the Hub.",
)
def command(namespace: str | None, allow: tuple[str, ...], poll: float) -> None:
    """Keep KubeAI Models in step with chatplate.dev Models.

    It uses your kubeconfig or, in a pod, the service account. Install the resource first, with
    `kubectl apply -f deploy/crd.yaml`. For a single conversion, use `chatplate convert --to kubeai`.

    \b
    Example:
      chatplate controller -n kubeai --allow s3://templates
    """
    require_extra("kube", "the controller")
    if any(prefix.startswith("s3://") for prefix in allow):
        require_extra("s3", "reading s3://")
    start_server_log()
    asyncio.run(control(namespace, allow, poll))
