"""How a store fails, in terms that do not depend on which store it is."""


class Unavailable(Exception):
    """A store cannot be reached now, and nothing was changed. Try again."""


class OutcomeUnknown(Unavailable):
    """A write may or may not have happened."""


class Deposed(Exception):
    """Another allocator leads now. All that this one committed stands."""


class Unusable(Exception):
    """A store or a file is in a state that trying again will not mend: an operator must act."""


class Archived(Unusable):
    """A reader has fallen behind the start of the ledger, and must begin again from its base."""
