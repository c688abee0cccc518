"""Real jobs on worker processes under nannies."""

# ruff: noqa: E402

import contextlib
import os
import signal
from pathlib import Path

import pytest
from dask_support import PATIENCE, need, wait_until

need("distributed", "numpy", "pandas", "pyarrow")

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with (
        LocalCluster(
            protocol="selvedge://",
            host="127.0.0.1",
            n_workers=3,
            threads_per_worker=1,
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def killer(mark):
    """A step that passes its input on, but kills the first worker to run it."""

    def step(data):
        with contextlib.suppress(FileExistsError):
            Path(mark).touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        return data

    return step


@pytest.mark.parametrize("kill", [False, True], ids=["calm", "with a worker killed"])
def test_a_shuffle_keeps_every_row_and_brings_each_key_together(client, kill, tmp_path):
    client.wait_for_workers(3)
    before = set(client.nthreads())
    rows = np.arange(400_000)
    table = pd.DataFrame({"key": rows * 7919 % 1000, "row": rows, "text": rows.astype(str)})
    frame = dd.from_pandas(table, npartitions=12)
    if kill:
        parts = frame.to_delayed()
        parts[7] = dask.delayed(killer(tmp_path / "mark"))(parts[7])
        frame = dd.from_delayed(parts, meta=frame._meta)

    shuffled = frame.shuffle("key", shuffle_method="p2p", force=True).to_delayed()
    futures = client.compute(shuffled)
    wait(futures, PATIENCE)
    parts = client.gather(futures)

    assert sum(part.key.nunique() for part in parts) == 1000
    got = pd.concat(parts).sort_values("row")
    pd.testing.assert_frame_equal(got, table, check_dtype=False, check_index_type=False)
    assert len(before - set(client.nthreads())) == kill


def test_an_array_job_survives_a_killed_worker(client, tmp_path):
    client.wait_for_workers(3)
    before = set(client.nthreads())
    values = np.random.default_rng(1).integers(0, 100, (1536, 1536)).astype("f8")
    array = da.from_array(values, chunks=384).persist()
    # The worker dies in the middle, holding results that others need.
    middle = (array + array.T).map_blocks(killer(tmp_path / "mark"), meta=values[:0, :0])
    result = client.compute((middle @ array).rechunk((1536, 128), method="p2p"))

    assert np.array_equal(result.result(PATIENCE), (values + values.T) @ values)
    assert len(before - set(client.nthreads())) == 1
    wait_until(lambda: len(client.nthreads()) == 3)
    assert all(address.startswith("selvedge://127.0.0.1:") for address in client.nthreads())


def test_scattered_data_reaches_every_worker_and_comes_back(client):
    array = np.arange(3 << 20)
    for direct in False, True:
        future = client.scatter(array, broadcast=True, direct=direct, hash=False)
        assert set(client.who_has([future])[future.key]) == set(client.nthreads())
        assert np.array_equal(client.gather(future, direct=direct), array)
