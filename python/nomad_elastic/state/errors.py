class StateError(RuntimeError):
    """Training state cannot be saved or restored."""
