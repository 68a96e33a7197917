import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotcaller.errors import ShotcallerError
from shotcaller.redaction import public_uri, without_credentials
from shotcaller.store.location import locate_store
from shotcaller.store.settings import TrackingSettings


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("http://alice:S3c retPw@127.0.0.1:5000", "http://127.0.0.1:5000"),
        ("http://alice:12 34@host/runs", "http://host/runs"),
        ("https://al ice@corp.com:p@ss@host/@team/runs", "https://host/@team/runs"),
        ("http://alice:123#x@host", "http://host"),
        ("http://alice:123?x@host", "http://host"),
        ("https://host:1?user=ann@corp&password=x", "https://host:1"),
        ("https://token@host", "https://host"),
        ("https://ann:ends/@host", "https://host"),
        ("postgresql+psycopg://ann:123/x#y@db:5432/runs", "postgresql+psycopg://db:5432/runs"),
        ("postgresql://db/runs?user=ann@corp&password=x", "postgresql://db/runs"),
        ("http://ann:x@[::1]:5000", "http://[::1]:5000"),
        *(
            (uri, uri)
            for uri in (
                "https://host/@team/runs",
                "https://host:8443/runs/ann@corp",
                "http://[::1]:5000/@team",
                "hf://datasets/org/name@main",
                "sqlite:////home/ann@corp/mlflow.db",
                "mlruns/a@b",
            )
        ),
    ],
)
def test_a_uri_loses_its_credentials_and_keeps_its_address(uri, public):
    assert public_uri(uri) == public
    assert without_credentials(f"at {uri} it failed\nask a@b") == f"at {public} it failed\nask a@b"


@given(st.text("ab1 @/?#:%\\'é", max_size=12), st.sampled_from(["https", "postgresql"]))
def test_no_password_survives(text, scheme):
    uri = f"{scheme}://ann:S{text.replace('://', '')}S@host:1/runs"
    assert public_uri(uri) == f"{scheme}://host:1/runs"
    assert without_credentials(f"[{uri},{uri}]") == f"[{public_uri(uri)},{public_uri(uri)}]"


@pytest.mark.parametrize("uri", ["ann:S3cret@host:5000", "http:/ann:S3cret@host"])
def test_a_login_without_a_scheme_names_no_folder(uri):
    with pytest.raises(ShotcallerError, match="start it with http://") as refused:
        locate_store(TrackingSettings(uri=uri))
    assert "S3cret" not in str(refused.value)


def test_a_query_with_a_space_goes_whole():
    assert public_uri("postgresql://db/runs?password=two words") == "postgresql://db/runs"
