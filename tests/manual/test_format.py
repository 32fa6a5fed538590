import msgspec

from runfacts.model import manifest
from tests.manual import DOCS


def test_every_key_of_a_manifest_is_described():
    page = (DOCS / "format.md").read_text()
    models = [model for model in manifest.Record.__subclasses__() if model.__module__ == manifest.__name__]
    keys = {field.encode_name for model in models for field in msgspec.structs.fields(model)}
    assert len(keys) > 50
    assert sorted(key for key in keys if f"`{key}`" not in page) == []
