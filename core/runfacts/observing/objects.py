"""Objects that a step reaches through boto3 or fsspec."""

import os
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

from runfacts.model.paths import is_pattern
from runfacts.observing.audit import accounted
from runfacts.observing.hooks import before
from runfacts.observing.listener import Listener
from runfacts.urls import is_url, scheme_of

_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "adl", "oci", "memory"}
_S3_READS = ("GetObject", "SelectObjectContent")
_S3_WRITES = ("PutObject", "CopyObject", "CreateMultipartUpload", "UploadPartCopy")
_S3_LISTS = ("ListObjects", "ListObjectsV2")
_S3_OTHERS = ("HeadObject", "HeadBucket", "UploadPart", "CompleteMultipartUpload", "AbortMultipartUpload")


def install() -> None:
    before("botocore.client:BaseClient._make_api_call", _calls_aws, around=_as_accounted)
    before("fsspec.spec:AbstractFileSystem.open", _opens)
    before("fsspec.asyn:sync", _calls_fsspec, around=_as_accounted)


def _as_accounted(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*given: Any, **named: Any) -> Any:
        token = accounted.set(True)
        try:
            return function(*given, **named)
        finally:
            accounted.reset(token)

    return call


def _calls_aws(listener: Listener, arguments: Mapping[str, Any]) -> bool:
    """Report a request, and tell whether that accounts for its use of the network."""
    operation, request = arguments["operation_name"], arguments["api_params"]
    if arguments["self"].meta.service_model.service_name != "s3" or "Bucket" not in request:
        return False
    if source := request.get("CopySource"):
        listener.reads(_url(source) if isinstance(source, Mapping) else f"s3://{source.lstrip('/')}")
    if operation in _S3_READS:
        listener.reads(_url(request))
    elif operation in _S3_WRITES:
        if not request["Key"].endswith("/"):  # a folder's marker
            listener.writes(_url(request), is_object=True)
    elif operation in _S3_LISTS:
        listener.lists(f"s3://{request['Bucket']}/{request.get('Prefix', '')}")
    elif operation in ("DeleteObject", "DeleteObjects"):
        for deleted in request["Delete"]["Objects"] if "Delete" in request else [request]:
            listener.removes(f"s3://{request['Bucket']}/{deleted['Key']}")
    else:
        return operation in _S3_OTHERS
    return True


def _url(request: Mapping[str, Any]) -> str:
    version = f"?versionId={request['VersionId']}" if request.get("VersionId") else ""
    return f"s3://{request['Bucket']}/{request['Key']}{version}"


def _urls(listener: Listener, files: Any, paths: Any) -> list[str] | None:
    """Return the URLs of some paths, or None for a file system whose own calls are seen in other ways."""
    protocols = [files.protocol] if isinstance(files.protocol, str) else list(files.protocol)
    roots = {scheme_of(base) for base in listener.settings.roots.values()} - {"http", "https"}
    known = [name for name in protocols if name in roots] or [n for n in protocols if n in _OBJECT_STORES]
    if not known:
        return None
    texts = map(os.fspath, [paths] if isinstance(paths, str | os.PathLike) else paths or ())
    return [text if is_url(text) else f"{known[0]}://{text.lstrip('/')}" for text in texts]


def _opens(listener: Listener, arguments: Mapping[str, Any]) -> None:
    mode = arguments.get("mode", "rb")
    for url in _urls(listener, arguments["self"], arguments["path"]) or ():
        if "r" in mode and "+" not in mode:
            listener.reads(url)
        else:
            listener.writes(url, keeps_content="a" in mode or "r" in mode, is_object=True)


def _calls_fsspec(listener: Listener, arguments: Mapping[str, Any]) -> bool:
    """Every blocking call of an asynchronous file system passes through here."""
    function, given = arguments["func"], arguments["*"]
    files = getattr(function, "__self__", None)
    if not hasattr(files, "protocol"):  # a piece of a file that is open
        return "fs" in function.__code__.co_varnames[:1] and _urls(listener, given[0], ()) is not None
    if _urls(listener, files, ()) is None:
        return False
    names = function.__code__.co_varnames[1 : function.__code__.co_argcount]
    first, second = [*given, *map(arguments.get, names[len(given) :]), None, None][:2]
    verb = function.__name__.removesuffix("_file").removesuffix("_ranges")
    if verb in ("_cat", "_get", "_cp", "_copy"):
        for url in _urls(listener, files, first) or ():
            listener.reads(url, pattern=is_pattern(url))
    if verb in ("_pipe", "_touch", "_put", "_cp", "_copy"):
        for url in _urls(listener, files, first if verb in ("_pipe", "_touch") else second) or ():
            listener.writes(url, is_object=function.__name__ not in ("_put", "_cp", "_copy"))
    tell = {"_rm": listener.removes, **dict.fromkeys(("_ls", "_find", "_glob", "_walk"), listener.lists)}
    for url in _urls(listener, files, first) or () if verb in tell else ():
        tell[verb](url)
    return True
