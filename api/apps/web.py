"""The web demo: a page that takes a photo, and the same as JSON."""

import base64
import io
import ipaddress
import secrets
from importlib import resources
from urllib.parse import urlsplit

import flask
from PIL import Image
from werkzeug.exceptions import BadRequest, HTTPException

from demitasse.apps.classify import Classifier
from demitasse.apps.photos import decode_photo
from demitasse.support.errors import Error

MOST_BYTES, MOST_PIXELS = 32 << 20, 64_000_000
_PREVIEW_SIDE = 640
_POLICY = "default-src 'none'; img-src data:; form-action 'self'; frame-ancestors 'none'; "


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _preview(photo: Image.Image) -> str:
    """Shown in place of the upload, which a browser may not be able to decode."""
    photo.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    photo.save(file := io.BytesIO(), "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()


def create_app(
    classifier: Classifier, local: bool = True, most_bytes: int = MOST_BYTES, most_pixels: int = MOST_PIXELS
) -> flask.Flask:
    """A WSGI application. A `local` one answers only to loopback's names, so that no site can borrow its address."""
    app, request, model = flask.Flask(__name__, static_folder=None), flask.request, classifier.model
    app.config["MAX_CONTENT_LENGTH"] = most_bytes
    template = app.jinja_env.from_string(resources.files(__package__).joinpath("web.html.j2").read_text("utf-8"))

    def page(status: int = 200, **contents: object) -> flask.Response:
        nonce = secrets.token_urlsafe()
        text = template.render(name=model.net.name, shares=model.gives_probabilities, nonce=nonce, **contents)
        policy = f"{_POLICY}style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'"
        return flask.Response(text, status, {"Content-Security-Policy": policy})

    def uploaded() -> Image.Image:
        if request.mimetype != "multipart/form-data":
            contents, name = request.get_data(), "the upload"
        elif file := request.files.get("image"):
            contents, name = file.read(), file.filename or "the upload"
        else:
            raise BadRequest('choose a picture; it goes in the field "image"')
        try:
            return decode_photo(io.BytesIO(contents), name, model.preprocessing.side, most_pixels)
        except Error as error:
            raise BadRequest(str(error)) from None

    @app.before_request
    def check_host() -> None:
        if local and not is_loopback(urlsplit(f"//{request.host}").hostname or ""):
            raise BadRequest("this server answers only as localhost")

    @app.get("/")
    def ask() -> flask.Response:
        return page()

    @app.post("/")
    def show() -> flask.Response:
        guesses = classifier(photo := uploaded())
        return page(guesses=guesses, preview=_preview(photo))

    @app.post("/classify")
    def classify() -> flask.Response:
        return flask.jsonify(top=[guess._asdict() for guess in classifier(uploaded())])

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[flask.Response, int]:
        reason = f"the upload is over the limit of {most_bytes:,} bytes" if error.code == 413 else error.description
        return page(error=reason) if request.path == "/" else flask.jsonify(error=reason), error.code or 500

    return app
