"""Requests to an object store, for the data in it and for a store of manifests in it."""

from runfacts.objectstore.bucket import Bucket

_S3_SCHEMES = ("s3", "s3a")


def open_bucket(url: str, client: object = None) -> Bucket:
    """Touches nothing yet. `client` is a boto3 client to use in place of one made from the environment."""
    if url.partition("://")[0].lower() in _S3_SCHEMES:
        from runfacts.objectstore.s3 import S3Bucket

        return S3Bucket(url, client)
    from runfacts.objectstore.generic import GenericBucket

    return GenericBucket(url)
