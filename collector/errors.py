"""What can go wrong with the store. Each message is one line, fit to show as it is."""


class StoreError(Exception):
    pass


class StoreLockedError(StoreError):
    """Another process has the data folder open."""


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0] or type(error).__name__
