"""The part of nomad-driver-elastic that runs inside a Python worker. Scripts use State."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .state.errors import StateError
    from .state.loop import State

__all__ = ["State", "StateError"]


def __getattr__(name: str) -> object:
    # Imported late, as the hooks in this package load before a script does.
    if name == "State":
        from .state.loop import State

        return State
    if name == "StateError":
        from .state.errors import StateError

        return StateError
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
