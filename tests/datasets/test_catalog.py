import hashlib
import json
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

from tabnova.datasets import catalog


@pytest.fixture
def file_server(tmp_path, monkeypatch):
    """The `url` and the `directory` of a local HTTP server. The download cache is tmp_path/cache, and is empty."""
    monkeypatch.setenv("TABNOVA_DATA", str(tmp_path / "cache"))
    directory = tmp_path / "served"
    directory.mkdir()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory))
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
    yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", directory=directory)
    server.shutdown()
    server.server_close()


def test_suites_have_their_documented_sizes_and_hashes():
    sizes = {name: len(catalog.get_suite(name)) for name in catalog.SUITES}
    assert sizes == {"quick": 8, "benchmark": 28, "corpus": 367, "paper": 50, "paper-corpus": 350}
    assert all(len(dataset.sha256) == 64 for dataset in catalog.get_suite("benchmark") + catalog.get_suite("corpus"))


def test_load_dataset_downloads_verifies_caches_and_preprocesses(file_server):
    archive_path = file_server.directory / "t.zip"
    with zipfile.ZipFile(archive_path, "w") as archive:
        archive.writestr("in/t.csv", "id;x;y\n1;a;10\n2;b;\n3;c;10\n4;d;1000\n")
    dataset = catalog.DatasetSpec(
        name="t",
        suite="benchmark",
        task="regression",
        target="y",
        url=f"{file_server.url}/t.zip",
        file="t.zip",
        sha256=hashlib.sha256(archive_path.read_bytes()).hexdigest(),
        read={"member": "in/t.csv", "sep": ";"},
        drop=["id"],
        target_transform="log10",
    )
    with pytest.raises(ValueError, match="does not match"):
        catalog.load_dataset(replace(dataset, sha256="0" * 64))

    X, y = catalog.load_dataset(dataset)
    assert X.to_dict("list") == {"x": ["a", "c", "d"]}
    assert y.tolist() == [1, 1, 3]

    archive_path.unlink()
    X, _ = catalog.load_dataset(replace(dataset, task="classification", min_class_rows=2))
    assert X["x"].tolist() == ["a", "c"]


def test_paper_dataset_from_url_has_its_delimiter_detected(file_server):
    (file_server.directory / "journals").write_text("Sourceid;Title;H index\n1;Cell;9\n2;Gut;7\n")
    dataset = catalog.find_dataset("paper/professional_scimagojr_academic_impact")
    _, y = catalog.load_dataset(replace(dataset, url=f"{file_server.url}/journals"))
    assert y.tolist() == [9, 7]


def test_kaggle_dataset_is_read_from_the_path_in_the_error_message(tmp_path, monkeypatch):
    monkeypatch.setenv("TABNOVA_DATA", str(tmp_path))
    dataset = catalog.find_dataset("paper/transportation_used_car_pakistan")
    with pytest.raises(ValueError, match=r"kaggle\.com/datasets/mustafaimam/used-car-prices-in-pakistan-2021") as error:
        catalog.load_dataset(dataset)
    path = tmp_path / "paper" / dataset.file
    assert str(path) in str(error.value)

    path.parent.mkdir(parents=True)
    path.write_text("Make,Price\nKia,5\n")
    _, y = catalog.load_dataset(dataset)
    assert y.tolist() == [5]


def test_openml_dataset_is_fetched_by_id(file_server, monkeypatch):
    from sklearn.datasets import _openml

    arff = b"@relation r\n@attribute hour numeric\n@attribute count numeric\n@data\n1,10\n2,30\n"
    (file_server.directory / "r.arff").write_bytes(arff)
    description = {"id": "42712", "name": "r", "version": "1", "status": "active", "format": "ARFF", "file_id": "1"}
    description |= {"url": f"{file_server.url}/r.arff", "md5_checksum": hashlib.md5(arff).hexdigest()}
    description |= {"description": ""}
    flags = dict.fromkeys(["is_target", "is_ignore", "is_row_identifier"], "false")
    features = [
        {"index": str(index), "name": name, "data_type": "numeric", **flags}
        for index, name in enumerate(["hour", "count"])
    ]
    responses = {
        "_DATA_INFO": {"data_set_description": description},
        "_DATA_FEATURES": {"data_features": {"feature": features}},
        "_DATA_QUALITIES": {"data_qualities": {"quality": []}},
    }
    for endpoint, response in responses.items():
        (file_server.directory / f"{endpoint}42712").write_text(json.dumps(response))
        monkeypatch.setattr(_openml, endpoint, f"{file_server.url}/{endpoint}{{}}")

    X, y = catalog.load_dataset(catalog.find_dataset("paper/transportation_us_bike_sharing_demand"))
    assert X.to_dict("list") == {"hour": [1, 2]}
    assert y.tolist() == [10, 30]
