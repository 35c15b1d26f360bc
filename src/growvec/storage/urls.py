"""Redact the credentials of URLs in messages and logs."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Also matches after `Path` has collapsed the two slashes into one.
_SCHEME = r"(?P<scheme>[A-Za-z][A-Za-z0-9+]+://?+)"
# A colon that does not start a port starts a password, which may contain slashes, as AWS keys do.
_USERINFO = r"(?P<userinfo>(?:[^/:?]*:(?!\d+/)[^@]*@)?(?:[^/?]*@)?)"
_URL_PARTS = re.compile(rf"{_SCHEME}{_USERINFO}(?P<resource>[^?]*)")
_CREDENTIALS_IN_TEXT = re.compile(r"(?<=://)[^/\s]*@|\?\S+")
_REQUEST_LOGGERS = (
    "urllib3.connection",
    "urllib3.connectionpool",
    "urllib3.poolmanager",
    "urllib3.util.retry",
)


def redact_url(location: str) -> str:
    """Remove a URL's user name, password and query string. A local path is returned unchanged."""
    parts = _URL_PARTS.match(location)
    return parts["scheme"] + parts["resource"] if parts else location


def redact_message(message: str, url: str) -> str:
    """Remove the credentials of `url`, and of any redirect target, from a library's message."""
    message = message.replace(url, redact_url(url))
    parts = _URL_PARTS.match(url)
    if parts and ":" in parts["userinfo"]:
        # A parser that stops at a reserved character in the password reports the text before it.
        message = message.replace(re.split(r"[/?#@\\]", parts["userinfo"])[0], "<credentials>")
    return _CREDENTIALS_IN_TEXT.sub("", message)


@contextmanager
def redact_request_logs(url: str) -> Iterator[None]:
    """Filter urllib3's log records, which include each request's query string."""

    def redact_record(record: logging.LogRecord) -> bool:
        record.msg = redact_message(record.getMessage(), url)
        record.args = ()
        return True

    with ExitStack() as cleanup:
        for logger in map(logging.getLogger, _REQUEST_LOGGERS):
            logger.addFilter(redact_record)
            cleanup.callback(logger.removeFilter, redact_record)
        yield
