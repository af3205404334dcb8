"""Google Cloud Storage, through gcsfs, which retries with back-off. A fingerprint is a generation."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from gcsfs.core import GCSFileSystem  # The package's default class asks another API about each bucket.
from gcsfs.retry import GenerationMismatchError, HttpError, NonRetryableError

from shardsmith.errors import StorageError
from shardsmith.io.stores.base import Entry, without_payer
from shardsmith.io.stores.buckets import AccessFault, Buckets, NoBucketError, OldVersion, split
from shardsmith.io.stores.key_ranges import Page

_FIELDS = "nextPageToken,prefixes,items(name,size,generation,contentEncoding)"
_GZIPPED = "gzip"
# gcsfs keeps only the text of a 403, and not its reason.
_LACKS_PERMISSION = re.compile(
    r"does not have storage\.|^(Forbidden|Access denied|Insufficient Permission)?\W*$", re.IGNORECASE
)


class Gcs(Buckets):
    how_to_sign_in = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
    permissions = "roles/storage.objectViewer on a source's bucket, and roles/storage.objectUser on the output's"
    version_permissions = "roles/storage.objectUser"

    def __init__(self, payer: str) -> None:
        self._is_emulated = os.environ.get("STORAGE_EMULATOR_HOST", "") not in ("", "default")
        # The user's credentials are not for an emulator.
        self.client = GCSFileSystem(
            use_listings_cache=False, requester_pays=payer or False, **({"token": "anon"} if self._is_emulated else {})
        )
        # gcsfs ignores the proxy variables. Its `trust_env` would also send, and then fail on, a password in ~/.netrc.
        address = urlsplit(self.client.base)
        if address.hostname not in ("127.0.0.1", "localhost") and not proxy_bypass(address.netloc):
            self.client.session_kwargs["proxy"] = _with_scheme(getproxies().get(address.scheme))

    def find(self, uri: str) -> Entry | None:
        bucket, key = split(uri)
        try:
            return Entry(uri, *_object_row(self._get("b/{}/o/{}", bucket, key))[1:]) if key else None
        except FileNotFoundError:
            return None

    def page(
        self, bucket: str, prefix: str, *, delimiter: str, token: str | None, start: str | None, limit: int
    ) -> Page:
        query = {"prefix": prefix, "delimiter": delimiter, "pageToken": token, "startOffset": start}
        given = {key: value for key, value in query.items() if value}
        try:
            reply = self._get("b/{}/o", bucket, fields=_FIELDS, maxResults=limit, **given)
        except FileNotFoundError as error:
            raise NoBucketError from error
        return Page(
            list(map(_object_row, reply.get("items") or ())), reply.get("prefixes") or [], reply.get("nextPageToken")
        )

    def read(self, uri: str, offset: int, size: int | None, fingerprint: str | None) -> bytes:
        if fingerprint and fingerprint.endswith(_GZIPPED):  # GCS then ignores ranges, and lists another size.
            raise StorageError(f"{uri} is stored with Content-Encoding: gzip. Upload it again without -z or -Z.")
        span = {} if size is None and not offset else {"start": offset, "end": size and offset + size}
        try:
            return bytes(self.client.cat_file(without_payer(uri), generation=fingerprint, **span))
        except HttpError as error:
            if error.code == 416:  # The range begins past the end.
                return b""
            raise

    def upload_if(self, draft: str, uri: str, fingerprint: str | None) -> bool:
        try:
            self.client.put_file(draft, without_payer(uri), if_generation_match=int(fingerprint or 0))
        except (FileExistsError, GenerationMismatchError):
            return False
        return True

    def old_versions(self, bucket: str, prefix: str) -> Iterator[OldVersion]:
        for item in self._items(bucket, prefix=prefix, versions="true"):
            if item.get("timeDeleted"):
                yield OldVersion(item["name"], item["generation"])

    def remove_version(self, bucket: str, old: OldVersion) -> None:
        self.client.call("DELETE", "b/{}/o/{}", bucket, old.key, generation=old.version)

    def purge_old_versions(self, folder: str, is_wanted: Callable[[str], bool]) -> list[str]:
        reasons = super().purge_old_versions(folder, is_wanted)
        if until := self._soft_deleted_until(folder, is_wanted):
            reasons.append(
                f"The bucket's soft delete keeps the deleted files until {until:%Y-%m-%d %H:%M} UTC. "
                "Nobody can remove them sooner."
            )
        return reasons

    def access_fault(self, error: Exception) -> AccessFault | None:
        # gcsfs goes on anonymously where it finds no credentials, which is right for a public bucket.
        is_anonymous = self.client.credentials.credentials is None
        if isinstance(error, NonRetryableError) or (isinstance(error, HttpError) and error.code == 401):
            return "no credentials" if is_anonymous else "bad credentials"
        if (why := _why_forbidden(error)) is not None and _LACKS_PERMISSION.search(why):
            return "no credentials" if is_anonymous and not self._is_emulated else "denied"
        return None

    def explain(self, error: Exception, failure: str) -> StorageError:
        if "is requester pays" in str(error):
            return StorageError(
                f"{failure}: whoever uses this bucket pays for it. To do so, name your project: gs://PROJECT@BUCKET/PATH."
            )
        why = _why_forbidden(error)
        if why and not _LACKS_PERMISSION.search(why) and "rate limit" not in why.lower():
            return StorageError(
                f"{failure}: Google Cloud refused the request. {why.rstrip('.')}. Check the project's billing and the "
                "bucket's policies."
            )
        return super().explain(error, failure)

    def _soft_deleted_until(self, folder: str, is_wanted: Callable[[str], bool]) -> datetime | None:
        """When the last soft-deleted object expires or, if none is listed, when one that is deleted now would."""
        bucket, key = split(folder)
        prefix = key and f"{key}/"
        try:
            items = self._items(bucket, prefix=prefix, softDeleted="true")
            ends = [one.get("hardDeleteTime") for one in items if is_wanted(one["name"].removeprefix(prefix))]
        except (HttpError, ValueError) as error:  # gcsfs raises either for the status 400.
            if "soft delete policy is required" not in str(error).lower():
                raise
            return None
        if any(ends):
            return max(map(datetime.fromisoformat, filter(None, ends)))
        with suppress(OSError):  # The usual roles may not read a bucket's settings.
            if seconds := int(self._get("b/{}", bucket).get("softDeletePolicy", {}).get("retentionDurationSeconds", 0)):
                return datetime.now(UTC) + timedelta(seconds=seconds)
        return None

    def _items(self, bucket: str, **query: str) -> Iterator[dict[str, Any]]:
        while True:
            reply = self._get("b/{}/o", bucket, **query)
            yield from reply.get("items") or ()
            if not reply.get("nextPageToken"):
                return
            query["pageToken"] = reply["nextPageToken"]

    def _get(self, path: str, *names: str, **query: object) -> Any:
        return self.client.call("GET", path, *names, json_out=True, **query)


def _with_scheme(proxy: str | None) -> str | None:
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _why_forbidden(error: Exception) -> str | None:
    is_forbidden = isinstance(error, OSError) and str(error).startswith("Forbidden")
    return " ".join(str(error).partition("\n")[2].split()) if is_forbidden else None


def _object_row(item: dict[str, Any]) -> tuple[str, int, str]:
    return (
        item["name"],
        int(item.get("size", 0)),
        item["generation"] + _GZIPPED * (item.get("contentEncoding") == "gzip"),
    )
