import os
import signal
import threading
import time

import pytest
from distributed import Client, LocalCluster

import bayesdtr as bd
from tests.studies.case_study_tables import case_study


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # Dask's own sockets, after the kill
def test_a_dask_cluster_gives_the_local_result_though_a_worker_is_killed(tmp_path):
    def search(**where):
        return bd.optimize(
            case_study(),
            emulator=bd.Emulator(inference="map"),
            steps=5,
            bootstrap=bd.Bootstrap(80, paths=10),
            random_seed=1,
            progressbar=False,
            compute=bd.Compute(**where),
        )

    def kill_midway(process):
        deadline = time.monotonic() + 300
        while len(list(tmp_path.glob("*.npz"))) < 10 and time.monotonic() < deadline:
            time.sleep(0.01)
        os.kill(process, signal.SIGKILL)
        finished_at_kill.append(len(list(tmp_path.glob("*.npz"))))

    local, finished_at_kill = search(cores=1), []
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **on_loopback) as cluster,
        Client(cluster) as client,
    ):
        killer = threading.Thread(target=kill_midway, args=[min(client.run(os.getpid).values())])
        killer.start()
        distributed = search(executor=client, checkpoint=tmp_path)
        killer.join()
    assert 10 <= finished_at_kill[0] < 40
    assert distributed.idata.identical(local.idata)
