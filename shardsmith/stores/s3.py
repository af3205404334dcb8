"""Amazon S3 and compatible stores, through s3fs, which retries with back-off. A fingerprint is an ETag."""

import errno
import time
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

from shardsmith.stores.base import Entry
from shardsmith.stores.buckets import AccessFault, Buckets, split
from shardsmith.stores.key_ranges import Page

_CONNECTIONS = 64
_BODY_DELAYS = (0.2, 1, 4)  # seconds
_ACCESS_FAULTS: dict[str, AccessFault] = {
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken"), "bad credentials"),
    **dict.fromkeys(("AccessDenied", "AllAccessDisabled", "403"), "denied"),
    "NoSuchBucket": "no bucket",
}


class S3(Buckets):
    how_to_sign_in = "Run `aws configure` or `aws sso login`, or set AWS_PROFILE"
    permissions = "s3:ListBucket and s3:GetObject, and for the output s3:PutObject and s3:DeleteObject"

    def __init__(self) -> None:
        self.client = S3FileSystem(use_listings_cache=False, config_kwargs={"max_pool_connections": _CONNECTIONS})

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
        bucket, key = split(uri)
        try:
            if fingerprint is None:
                self.client.put_file(draft, uri, mode="create")
            else:
                self.client.call_s3(
                    "put_object", Bucket=bucket, Key=key, Body=Path(draft).read_bytes(), IfMatch=fingerprint
                )
        except OSError as error:
            if _code(error) in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                return False
            raise
        return True

    def access_fault(self, error: Exception) -> AccessFault | None:
        if isinstance(error, NoCredentialsError | PartialCredentialsError):
            return "no credentials"
        if isinstance(error, CredentialRetrievalError | SSOError | TokenRetrievalError):
            return "bad credentials"
        return _ACCESS_FAULTS.get(_code(error))

    def _get_object(self, request: dict[str, str]) -> bytes:
        """s3fs has no conditional read, and does not retry a request whose response body breaks off."""
        delays = iter(_BODY_DELAYS)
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
    """S3's own name for an error, which s3fs keeps as the cause."""
    return str(getattr(error.__cause__ or error, "response", {}).get("Error", {}).get("Code", ""))
