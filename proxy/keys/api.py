"""Project keys in the API. Only the dashboard's port leads here."""

from dataclasses import dataclass

from fastapi import APIRouter

from dashboard.services import Caller
from proxy.keys.office import Key, NewKey, Office


@dataclass
class WantedKey:
    project: str
    name: str = ""
    """Who or what it is for."""


@dataclass
class Keys:
    keys: list[Key]


def router(office: Office) -> APIRouter:
    routes = APIRouter(prefix="/api/keys", tags=["Keys"])

    @routes.get("")
    def list_keys() -> Keys:
        """Oldest first, revoked ones too."""
        return Keys(office.keys())

    @routes.post("")
    def create_key(via: Caller, wanted: WantedKey) -> NewKey:
        """The only reply that holds the key itself."""
        return office.create(wanted.project, wanted.name, via)

    @routes.post("/{id}/revoke")
    def revoke_key(via: Caller, id: str) -> Key:
        """The next call with the key is refused."""
        return office.revoke(id, via)

    return routes
