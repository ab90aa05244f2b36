"""What a snapshot holds beyond Caffe's, so that a resumed run matches an unbroken one: data positions and state."""

import base64
import json
from collections.abc import Sequence

import numpy as np

from demitasse.caffe.store import Store
from demitasse.runtime.log import log
from demitasse.support.errors import Error, quoted

VERSION = 1


def _layer_settings(store: Store) -> dict[str, str]:
    """A position means something only to the same data layer on the same data."""
    protos = (store.net.layers[position].proto for position in store.hosts)
    return {proto.name: base64.b64encode(proto.SerializeToString(deterministic=True)).decode() for proto in protos}


def capture(stores: Sequence[Store]) -> bytes:
    nets = []
    for store in stores:
        settings = _layer_settings(store)
        arrays = {
            name: store.arrays[name] for name in store.carried if name in store.arrays and name not in store.parameters
        }
        nets.append(
            {
                "sources": [[host.name, settings[host.name], host.source.position()] for host in store.sources],
                "state": [
                    [name, a.shape, base64.b64encode(a.astype("<f4").tobytes()).decode()] for name, a in arrays.items()
                ],
            }
        )
    return json.dumps({"version": VERSION, "nets": nets}).encode()


def resume(stores: Sequence[Store], captured: bytes, path: str) -> None:
    try:
        contents = json.loads(captured)
        if contents["version"] > VERSION:
            raise Error(f"{path}: it was written by a later demitasse (snapshot format {contents['version']}); upgrade")
        for store, net in zip(stores, contents["nets"], strict=False):
            settings, positions = _layer_settings(store), {(name, known): at for name, known, at in net["sources"]}
            for host in store.sources:
                if (host.name, settings[host.name]) in positions:
                    host.source.restore(positions[host.name, settings[host.name]])
                else:
                    log.info(
                        f"Data layer {quoted(host.name)} has changed since the snapshot, so it starts from the top"
                    )
            for name, shape, data in net["state"]:
                if name in store.carried:
                    store.arrays[name] = np.frombuffer(base64.b64decode(data), "<f4").reshape(shape).astype(np.float32)
    except (ValueError, LookupError, TypeError) as error:
        raise Error(f"{path}: its data positions are damaged: {error!r}") from None
