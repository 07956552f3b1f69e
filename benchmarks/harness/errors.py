class BenchmarkError(Exception):
    """The scenario's figures would mean nothing."""


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise BenchmarkError(f"{what}: expected {wanted!r:.300}, found {found!r:.300}.")
