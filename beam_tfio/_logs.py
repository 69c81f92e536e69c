"""Marking the warnings whose content is repeated in a command's closing report."""

import logging

IN_REPORT = {"beam_tfio_in_report": True}
"""The `extra` of a warning whose facts a command counts, and shows when its job ends."""


def is_not_in_report(record: logging.LogRecord) -> bool:
    return vars(record).keys().isdisjoint(IN_REPORT)
