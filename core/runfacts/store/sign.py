"""`sign`: vouching for manifests that are already recorded."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from runfacts.store.ancestry import Ancestry
from runfacts.store.nodes import Node
from runfacts.store.signatures import ensure_signature
from runfacts.store.store import Store

if TYPE_CHECKING:
    from runfacts.signing.keys import PrivateKey


class Signed(Struct, frozen=True, omit_defaults=True):
    """What `sign` did with one manifest."""

    id: str
    result: Literal["signed", "already-signed", "refused"]
    step: str | None = None
    reason: str | None = None


def sign(ancestry: Ancestry, key: "PrivateKey", *, chain: bool) -> list[Signed]:
    return [
        _sign(node, ancestry.catalog.store, key) for node in (ancestry.walk() if chain else ancestry.starts)
    ]


def _sign(node: Node, store: Store, key: "PrivateKey") -> Signed:
    if node.manifest is None or node.loaded is None:
        return Signed(node.id, "refused", reason=node.problem)
    step = node.manifest.run.transformation.id
    # An outcome is not signed, so deleting it would leave a signed manifest that passes.
    if not store.may_be_producer(node.manifest):
        return Signed(node.id, "refused", step, "its attempt did not succeed")
    is_new = ensure_signature(store, node.id, node.loaded.payload, key)
    return Signed(node.id, "signed" if is_new else "already-signed", step)
