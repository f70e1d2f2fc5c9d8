"""The errors that the commands report without a traceback."""


class UserError(ValueError):
    """A mistake in a flag, config, file or argument. The message names the cause and the mend.

    Example:
        >>> try:
        ...     lipnets.data.load("mnist", "no/such/folder")
        ... except lipnets.UserError as error:
        ...     print(error)
        data.dir is no/such/folder, which does not exist. Check the path.
    """
