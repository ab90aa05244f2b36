"""serve a web page that classifies photos

examples:
  demitasse serve
  demitasse serve --model flower_model --host 0.0.0.0    # for a phone on the same network
  curl --data-binary @cat.jpg http://127.0.0.1:5000/classify

There is no password: with another --host, anyone who can reach the port can use it.
"""

import argparse

from demitasse.commands.image_options import add_model_options, chosen_model, positive
from demitasse.support.errors import Error


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1, this machine only)")
    add("--port", type=int, default=5000, help="default: 5000; 0 takes any that is free")
    add("--max-bytes", type=positive, metavar="N", help="of an upload (default: 32 MiB)")
    add("--max-pixels", type=positive, metavar="N", help="of a photo (default: 64 million)")
    add("--ten-crop", action="store_true", help="average over the corners, the centre and their mirror images")
    add_model_options(parser)


def execute(arguments: argparse.Namespace) -> None:
    try:
        from waitress.server import create_server

        from demitasse.apps import web
    except ImportError as error:
        raise Error(f"serving needs {error.name}, from the `demo` extra: pip install '.[demo]' in a clone") from None
    import logging
    import socket

    from PIL import Image

    from demitasse.apps.classify import Classifier

    host, most_bytes = arguments.host, arguments.max_bytes or web.MOST_BYTES
    try:
        listener = socket.create_server(
            (host, arguments.port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise Error(f"cannot listen on {host}, port {arguments.port}: {error}") from None
    with listener:
        options = {name: getattr(arguments, name) for name in ("ten_crop", "device", "threads")}
        classifier = Classifier(chosen_model(arguments), **options)
        classifier(Image.new("RGB", (1, 1)))  # builds the kernels before the first visitor waits for them
        address, port = listener.getsockname()[:2]
        app = web.create_app(classifier, web.is_loopback(address), most_bytes, arguments.max_pixels or web.MOST_PIXELS)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it would warn whenever a request has to wait
        # The server spools a body before the application sees it. A little too large, it gets the page's own refusal.
        server = create_server(app, sockets=[listener], max_request_body_size=4 * most_bytes)
        print(
            f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}/ (Ctrl-C stops it)", flush=True
        )
        server.run()
