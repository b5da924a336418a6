"""Caption photos over HTTP, with the requests of `mlflow models serve`."""

import argparse

from paracap.trainer.commands.common import add_device, add_models, count
from paracap.trainer.commands.extractor_flags import add_extractor_copy

_LIMITS = {
    "--max-beam": (20, "the widest beam"),
    "--max-length": (256, "the greatest max_length"),
    "--max-photos": (1000, "the most photos"),
    "--max-request-mb": (100, "the most megabytes"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_models(parser)
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=_port, default=5000, help="0 takes a free one (default: %(default)s)")
    add_device(parser)
    add_extractor_copy(parser)
    limits = parser.add_argument_group("what one request may have")
    for flag, (default, meaning) in _LIMITS.items():
        limits.add_argument(
            flag, metavar="N", type=count, default=default, help=f"{meaning} (default: {default})"
        )


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"'{text}' is not a port from 0 to 65535")
    return int(text)


def run(arguments: argparse.Namespace) -> None:
    from paracap.trainer.inference.captioner import Captioner
    from paracap.trainer.inference.server import bind, build_app, serve
    from paracap.trainer.inference.serving import Limits, ServedCaptioner

    with bind(arguments.host, arguments.port) as listener:
        captioner = Captioner.load(
            arguments.models,
            device=arguments.device,
            extractor=arguments.extractor,
            weights=arguments.weights,
        )
        limits = Limits(arguments.max_beam, arguments.max_length, arguments.max_photos)
        serve(build_app(ServedCaptioner(captioner, limits), arguments.max_request_mb), listener)
