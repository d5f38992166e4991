"""A real cluster of two Ray nodes on loopback."""

from contextlib import closing

import psutil
import pytest

from packer.pipeline import unit
from packer.pipeline.settings import Settings
from tests.corpora import fingerprint, make_rows, write_jsonl
from tests.support import unavailable


@pytest.fixture
def cluster(monkeypatch, tmp_path, runner):
    runner.workers()  # started before the environment changes
    # Even with its statistics off, a Ray head reports that fact, and asks cloud metadata services where it
    # runs unless it finds this file. Nothing here may leave loopback.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "nowhere")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, this binds to loopback
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    try:
        import ray
        from ray.cluster_utils import Cluster
    except ImportError:
        unavailable("needs the [ray] extra")
    # Ray is told that each node has a GPU; where there is none, its actor runs on the CPU.
    node = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}
    started = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
    started.add_node(**node)
    yield started
    ray.shutdown()
    started.shutdown()


def test_the_release_is_the_local_one_though_an_actor_and_a_node_are_killed(
    cluster, build, tmp_path, monkeypatch
):
    import ray

    from packer.pipeline.runners.cluster import RayRunner

    manifest = write_jsonl(tmp_path / "in/clips.jsonl", make_rows(tmp_path / "in", 60))
    options = {"ratios": "60,20,20", "shards": 2}
    expected = fingerprint(build(manifest, out=tmp_path / "local", cache=tmp_path / "own", **options).path)
    monkeypatch.setattr(unit, "UNIT_CLIPS", 2)
    finished = []

    class Sabotaged(RayRunner):
        def run(self, job, units):
            for result in super().run(job, units):
                finished.append(result)
                yield result
                if len(finished) == 2:
                    head = cluster.head_node.node_id
                    (actor,) = (actor for actor, node in self._gpu_nodes.items() if node == head)
                    psutil.Process(ray.get(actor.__ray_call__.remote(lambda _: psutil.Process().pid))).kill()
                if len(finished) == 8:
                    cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)

    settings = Settings(
        runner="ray", ray_address=cluster.address, cache=tmp_path / "cache", input=(manifest,)
    )
    with closing(Sabotaged(settings)) as runner:
        result = build(manifest, runner, **options)
        assert len(runner.workers()) == 2
    assert len(finished) == 30
    assert fingerprint(result.path) == expected
