"""Why something happened, as a value. Sentences are made from it, and are never read back.

    value       `Cause`: a code, with the objects and numbers that it names; and its JSON
    sentences   the wording of every code
    rendering   the one renderer, which also hides other teams' objects
    conditions  how a cause is stored beside its message, and shown to a reader
    released    the one reader of sentences, for records that were stored without causes

To say something new, add a code to `sentences` and call `cause(code, term=...)`. Pass a `Key` for
any object that may be another team's. Put numbers that move under the term `details`.
"""

from moorage_schemas.causes.rendering import render, summary
from moorage_schemas.causes.value import Cause, cause, counted, words

__all__ = ["Cause", "cause", "counted", "render", "summary", "words"]
