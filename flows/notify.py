"""Notifies a webhook of a refusal, a failure or a new version, as `{"text": ...}`.

The URL is a secret. It is read from the environment here alone, and no message repeats any error's own text.
"""

import html
import json
import logging
import os
import urllib.error
import urllib.request
from collections.abc import Iterator

from shardsmith.config.model import Config
from shardsmith.versions.summary import Summary

LOG = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 10
_MAX_CHARACTERS = 3000
_SLACK = ("hooks.slack.com/", "hooks.slack-gov.com/")


def send_notification(config: Config, summary: Summary) -> Summary:
    """Notifies the config's webhook, if there is news. Returns the summary, with a note if sending failed."""
    if config.notify is None or (
        summary.status in ("unchanged", "held") and not (summary.error or summary.new_suspects)
    ):
        return summary
    note = send_text(config.notify.webhook_env, "\n".join(_lines(summary)))
    return summary.amended(notes=[*summary.notes, note]) if note else summary


def send_text(variable: str, text: str) -> str | None:
    """Sends the text to the webhook whose URL is in the environment variable. Returns a note if that failed."""
    url = os.environ.get(variable, "").strip()
    if (fault := _post(url, text) if url else "is not set") is None:
        return None
    LOG.warning("%s", note := f"No notification was sent: {variable} {fault}.")
    return note


def _lines(summary: Summary) -> Iterator[str]:
    if summary.status == "published" and not summary.error:
        yield f"{summary.name}: published version {summary.version}"
    elif not summary.error:
        yield f"{summary.name}: audited version {summary.version}"
    else:
        yield f"{summary.name}: the build {'was refused' if summary.status == 'refused' else 'failed'}"
        yield str(summary.error)
    if summary.splits:
        yield "Records: " + ", ".join(f"{count:,} {split}" for split, count in summary.splits.items())
    if summary.changes:
        yield f"Since {summary.changes.since}: {summary.changes}"
    if summary.findings:
        yield "Findings: " + ", ".join(f"{count:,} {rule}" for rule, count in summary.findings.items())
    if summary.new_suspects is not None:
        yield "New suspects: " + (
            ", ".join(f"{count:,} {rule}" for rule, count in summary.new_suspects.items()) or "none"
        )
    if waived := [gate.name for gate in summary.gates if gate.waived]:
        yield "Waived: " + ", ".join(waived)
    if summary.path:
        yield summary.path


def _post(url: str, text: str) -> str | None:
    """Posts the text to the URL. Returns what went wrong, or None."""
    if not url.startswith(("https://", "http://")):
        return "does not hold an http or https URL"
    # Slack and Google Chat treat <, > and & as markup, such as a mention of the whole channel.
    message: dict[str, object] = {"text": html.escape(text[:_MAX_CHARACTERS], quote=False)}
    if url.partition("://")[2].startswith(_SLACK):  # Google Chat rejects a message with a field that it does not know.
        message |= {"mrkdwn": False, "unfurl_links": False}
    # httpx would log the URL. This opener follows no redirect, so the message goes only where the user said.
    opener = urllib.request.OpenerDirector()
    for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
        opener.add_handler(handler())
    try:
        request = urllib.request.Request(url, json.dumps(message).encode(), {"Content-Type": "application/json"})
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
            return None if 200 <= reply.status < 300 else f"answered with status {reply.status}"
    except Exception as error:  # noqa: BLE001 - a lost notification must not fail the build
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        return f"could not be reached ({type(cause).__name__})"
