"""Protocols, as data: which gallery items a query ignores, and which trials are averaged."""

import dataclasses

from reid_jax.errors import unknown


@dataclasses.dataclass(frozen=True)
class Protocol:
    """Rules that remove gallery items of the query's own identity. Other identities always stay.

    Attributes:
        name: What results call it.
        ignore_same: An item is removed if it equals the query in any of these labels.
        ignore_different: An item is removed if it differs from the query in any of these labels.
    """

    name: str
    ignore_same: tuple[str, ...] = ()
    ignore_different: tuple[str, ...] = ()


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol("cross-camera", ignore_same=("camera",)),
        Protocol("cross-tracklet", ignore_same=("tracklet",)),
        Protocol("clothes-change", ignore_same=("camera", "clothes")),
        Protocol("same-clothes", ignore_same=("camera",), ignore_different=("clothes",)),
        Protocol("all"),
    )
}


def find_protocol(protocol: str | Protocol) -> Protocol:
    if isinstance(protocol, Protocol):
        return protocol
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    return PROTOCOLS[protocol]


def default_protocol(has_cameras: bool) -> Protocol:
    return PROTOCOLS["cross-camera" if has_cameras else "all"]
