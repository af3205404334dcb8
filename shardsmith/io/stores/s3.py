"""Amazon S3 and compatible stores, through s3fs, which retries with back-off. A fingerprint is an ETag."""

import errno
import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from botocore.exceptions import (
    CredentialRetrievalError,
    NoCredentialsError,
    PartialCredentialsError,
    SSOError,
    TokenRetrievalError,
)
from fsspec.asyn import sync
from s3fs.core import S3_RETRYABLE_ERRORS, S3FileSystem

from shardsmith.errors import ConfigError, StorageError, TransientStorageError
from shardsmith.io.stores.base import Entry, without_payer
from shardsmith.io.stores.buckets import AccessFault, Buckets, OldVersion, split
from shardsmith.io.stores.key_ranges import Page

LOG = logging.getLogger(__name__)

_CONNECTIONS = 64
_RETRY_DELAYS = (0.2, 1, 4)  # seconds
_KMS_FAULTS = ("KMS.DisabledException", "KMS.NotFoundException", "KMS.KMSInvalidStateException")
_ACCESS_FAULTS: dict[str, AccessFault] = {
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"), "bad credentials"),
    **dict.fromkeys(("AccessDenied", "AllAccessDisabled", "403"), "denied"),
    "NoSuchBucket": "no bucket",
}


class S3(Buckets):
    how_to_sign_in = "Run `aws configure` or `aws sso login`, or set AWS_PROFILE"
    permissions = (
        "s3:ListBucket and s3:GetObject, and for the output s3:PutObject, s3:DeleteObject and "
        "s3:AbortMultipartUpload. If the requester pays for this bucket, write s3://requester@BUCKET/PATH"
    )
    version_permissions = "s3:ListBucketVersions and s3:DeleteObjectVersion, and no object lock may hold them"

    def __init__(self, payer: str) -> None:
        if payer not in ("", "requester"):
            raise ConfigError(
                "An S3 address takes no user. To pay for a requester-pays bucket, write s3://requester@BUCKET."
            )
        self.client = S3FileSystem(
            use_listings_cache=False, requester_pays=bool(payer), config_kwargs={"max_pool_connections": _CONNECTIONS}
        )

    def find(self, uri: str) -> Entry | None:
        bucket, key = split(uri)
        try:
            reply = self.client.call_s3("head_object", Bucket=bucket, Key=key) if key else None
        except FileNotFoundError:
            return None
        return reply and Entry(uri, reply["ContentLength"], reply["ETag"])

    def page(
        self, bucket: str, prefix: str, *, delimiter: str, token: str | None, start: str | None, limit: int
    ) -> Page:
        if bucket.endswith("--x-s3"):
            raise ConfigError(
                f"{bucket} is a directory bucket (S3 Express One Zone), which lists its keys in no order and cannot be "
                "used. Copy the data to a general purpose bucket."
            )
        query = {"Prefix": prefix, "Delimiter": delimiter, "ContinuationToken": token, "StartAfter": start}
        given = {key: value for key, value in query.items() if value}
        reply = self.client.call_s3("list_objects_v2", Bucket=bucket, MaxKeys=limit, **given)
        objects = [(item["Key"], item["Size"], item["ETag"]) for item in reply.get("Contents", ())]
        return Page(
            objects, [item["Prefix"] for item in reply.get("CommonPrefixes", ())], reply.get("NextContinuationToken")
        )

    def read(self, uri: str, offset: int, size: int | None, fingerprint: str | None) -> bytes:
        bucket, key = split(uri)
        request = {"Bucket": bucket, "Key": key, **({"IfMatch": fingerprint} if fingerprint else {})}
        if offset or size is not None:
            request["Range"] = f"bytes={offset}-{'' if size is None else offset + size - 1}"
        try:
            return self._get_object(request)
        except OSError as error:
            if _code(error) == "InvalidRange":
                return b""
            if _code(error) == "PreconditionFailed":
                raise FileNotFoundError(errno.ENOENT, "It has changed") from error
            raise

    def upload_if(self, draft: str, uri: str, fingerprint: str | None) -> bool:
        (bucket, key), delays = split(uri), iter(_RETRY_DELAYS)
        while True:
            try:
                if fingerprint is None:
                    self.client.put_file(draft, without_payer(uri), mode="create")
                else:
                    content = Path(draft).read_bytes()
                    self.client.call_s3("put_object", Bucket=bucket, Key=key, Body=content, IfMatch=fingerprint)
                return True
            except OSError as error:
                if _code(error) in ("PreconditionFailed", "NoSuchKey"):
                    return False
                if _code(error) != "ConditionalRequestConflict":
                    raise
                # Another request for the key was under way. That says nothing of the condition.
                if (delay := next(delays, None)) is None:
                    raise TransientStorageError(
                        f"Cannot write {uri}: other requests kept changing it. Try again."
                    ) from error
                time.sleep(delay)

    def abort_uploads(self, folder: str, begun_before: datetime | None) -> None:
        bucket, prefix = split(folder)
        markers: dict[str, str] | None = {}
        try:
            while markers is not None:
                page = self.client.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=f"{prefix}/", **markers)
                for upload in page.get("Uploads", ()):
                    if begun_before is None or upload["Initiated"] < begun_before:
                        with suppress(FileNotFoundError):
                            self.client.abort_mpu(bucket, upload["Key"], upload["UploadId"])
                names = ("KeyMarker", "UploadIdMarker")
                markers = {name: page[f"Next{name}"] for name in names} if page.get("IsTruncated") else None
        except OSError as error:
            if _code(error) not in ("AccessDenied", "NotImplemented"):
                raise
            LOG.warning(
                "Unfinished uploads in %s may still be billed. To abort them, the account needs "
                "s3:ListBucketMultipartUploads and s3:AbortMultipartUpload.",
                folder,
            )

    def old_versions(self, bucket: str, prefix: str) -> Iterator[OldVersion]:
        """The old versions, without delete markers: they hold no data, and removing one would restore its object."""
        markers: dict[str, str] | None = {}
        try:
            while markers is not None:
                page = self.client.call_s3("list_object_versions", Bucket=bucket, Prefix=prefix, **markers)
                versions = page.get("Versions", ())
                yield from (OldVersion(one["Key"], one["VersionId"]) for one in versions if not one["IsLatest"])
                names = ("KeyMarker", "VersionIdMarker")
                markers = {name: page[f"Next{name}"] for name in names} if page.get("IsTruncated") else None
        except OSError as error:
            if _code(error) != "NotImplemented" and self._may_be_versioned(bucket):
                raise

    def remove_version(self, bucket: str, old: OldVersion) -> None:
        self.client.call_s3("delete_object", Bucket=bucket, Key=old.key, VersionId=old.version)

    def access_fault(self, error: Exception) -> AccessFault | None:
        if isinstance(error, NoCredentialsError | PartialCredentialsError):
            return "no credentials"
        if isinstance(error, CredentialRetrievalError | SSOError | TokenRetrievalError):
            return "bad credentials"
        return _ACCESS_FAULTS.get(_code(error))

    def explain(self, error: Exception, failure: str) -> StorageError:
        reason = str(_details(error).get("Message", ""))
        if "kms:" in reason or _code(error) in _KMS_FAULTS:
            return StorageError(
                f"{failure}: the bucket's KMS key was refused. {reason.rstrip('.')}. The key must be enabled, and the "
                "account needs kms:Decrypt on it, and for the output kms:GenerateDataKey."
            )
        return super().explain(error, failure)

    def _may_be_versioned(self, bucket: str) -> bool:
        with suppress(OSError):
            return "Status" in self.client.call_s3("get_bucket_versioning", Bucket=bucket)
        return True

    def _get_object(self, request: dict[str, str]) -> bytes:
        """Reads an object, with retries. s3fs has no conditional read, and does not retry if a response breaks off."""
        delays = iter(_RETRY_DELAYS)
        while True:
            body = self.client.call_s3("get_object", **request)["Body"]
            try:
                return bytes(sync(self.client.loop, _read_and_close, body))
            except S3_RETRYABLE_ERRORS:
                if (delay := next(delays, None)) is None:
                    raise
                time.sleep(delay)


async def _read_and_close(body: Any) -> Any:
    try:
        return await body.read()
    finally:
        body.close()


def _code(error: Exception) -> str:
    """S3's own name for an error."""
    return str(_details(error).get("Code", ""))


def _details(error: BaseException) -> dict[str, Any]:
    """The `Error` part of S3's response, which s3fs keeps in the exception's cause.

    s3fs aborts a failed multipart upload. If the abort is refused too, the upload's own error is returned.
    """
    cause = error.__cause__ or error
    if getattr(cause, "operation_name", "") == "AbortMultipartUpload":
        earlier: BaseException | None = cause
        while earlier := earlier and earlier.__context__:
            if getattr(earlier.__cause__, "operation_name", "AbortMultipartUpload") != "AbortMultipartUpload":
                return _details(earlier)
    return dict(getattr(cause, "response", {}).get("Error", {}))
