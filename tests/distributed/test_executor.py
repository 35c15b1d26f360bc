"""Tests on one loopback-only Ray cluster of three nodes. The head has no CPUs and no replica."""

import gzip
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing

import numpy as np
import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

from growvec import Corpus, GrowvecError, Settings, Word2Vec
from growvec.callbacks import ignore_progress
from growvec.cli.app import main
from growvec.corpus.loader import load_corpus
from growvec.distributed.actor_pool import ActorPool
from growvec.distributed.connection import (
    NO_ACCELERATORS,
    connect_to_cluster,
    isolate_local_cluster,
)
from growvec.distributed.sharded_corpus import ShardedTokenizedCorpus
from growvec.distributed.shards import resolve_corpus
from growvec.vocabulary.vocabulary import Vocabulary

OPTIONS = {"vector_size": 20, "sample": 0, "workers": 1}
FLAGS = ["--vector-size", "20", "--sample", "0", "--workers", "1"]
NODE_OPTIONS = NO_ACCELERATORS | {
    "include_dashboard": False,
    "include_log_monitor": False,
    "no_monitor": True,
    "object_store_memory": 80 << 20,
}


@pytest.fixture(scope="module")
def cluster():
    with isolate_local_cluster():
        cluster = Cluster(shutdown_at_exit=False)
        try:
            for cpu_count in (0, 1, 1):
                cluster.add_node(num_cpus=cpu_count, **NODE_OPTIONS)
            with connect_to_cluster(cluster.address):
                yield cluster
        finally:
            cluster.shutdown()


@pytest.fixture(scope="module")
def idle_replicas():
    return {}


@pytest.fixture
def actor_pools(cluster, idle_replicas, monkeypatch):
    """Record each update's pool. Actors are reused, because their start-up dominates a test."""
    pools = []
    start_replica = ActorPool._start_replica

    def reset_replica(replica):
        vars(replica).clear()
        replica.__init__(1)

    def reuse_replica(pool, node, cpu_counts):
        if pool not in pools:
            pools.append(pool)
        if node not in idle_replicas:
            return start_replica(pool, node, cpu_counts)
        idle_replicas[node].__ray_call__.remote(reset_replica)
        return idle_replicas.pop(node)

    def release_replicas(pool):
        idle_replicas.update(zip(pool._replica_nodes, pool.replicas, strict=True))

    monkeypatch.setattr(ActorPool, "_start_replica", reuse_replica)
    monkeypatch.setattr(ActorPool, "close", release_replicas)
    return pools


def run_on_replica(replica, function):
    return ray.get(replica.__ray_call__.remote(lambda _: function()))


def get_node_id(replica):
    return run_on_replica(replica, lambda: ray.get_runtime_context().get_node_id())


def compute_topic_purity(model):
    wv = model.wv
    return np.mean([w[0] == n[0] for w in wv.index_to_key for n, _ in wv.most_similar(w, topn=5)])


def call_after_round(round_number, action):
    """Return a progress callback that calls `action` once."""
    stages = []

    def on_progress(progress):
        stages.append(progress.stage)
        if progress.stage == "training" and stages.count("training") == round_number:
            action()

    return on_progress


def assert_loopback_only(processes):
    sockets = [each for process in processes for each in process.net_connections("inet")]
    assert any(each.status == psutil.CONN_LISTEN for each in sockets)
    for address in {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    assert not any("dashboard.py" in " ".join(process.cmdline()) for process in processes)


def test_update_matches_local_executor(
    actor_pools, mode, make_topic_corpus, write_corpus_file, tmp_path
):
    old_path = write_corpus_file(make_topic_corpus("abcd", 4000), "old.txt")
    new_path = write_corpus_file(make_topic_corpus("abxy", 4000, seed=1))
    local = Word2Vec(old_path, **OPTIONS | mode)
    Word2Vec(old_path, ray=True, **OPTIONS | mode).save(tmp_path / "model.gv")
    distributed = Word2Vec.load(tmp_path / "model.gv")
    expected_report = local.update(new_path)
    report = distributed.update(new_path, ray=True)

    assert report.added == expected_report.added
    assert report.tokens == 40_000
    assert report.loss == pytest.approx(expected_report.loss, rel=0.05)
    assert distributed.wv.index_to_key == local.wv.index_to_key
    np.testing.assert_array_equal(distributed.wv.counts, local.wv.counts)
    assert compute_topic_purity(distributed) > 0.99
    for held_out in (make_topic_corpus("cd", seed=9), make_topic_corpus("xy", seed=9)):
        assert distributed.loss(held_out) < 1.03 * local.loss(held_out)
    expected_rate = local._state.replay_buffer.sampling_rate
    assert distributed._state.replay_buffer.sampling_rate == pytest.approx(expected_rate, rel=0.15)
    assert distributed.updates[-1].trained == distributed.updates[-1].planned
    assert distributed.update(make_topic_corpus("z")).new_words == 20


def test_replicas_use_different_nodes_and_only_loopback(
    actor_pools, write_corpus_file, make_topic_corpus
):
    corpus = write_corpus_file(make_topic_corpus("abcd", 4000))
    model = Word2Vec(corpus, optimizer="adagrad", ray=True, **OPTIONS)
    assert compute_topic_purity(model) > 0.99
    node_ids = set(map(get_node_id, actor_pools[0].replicas))
    assert node_ids == {node["NodeID"] for node in ray.nodes() if node["Resources"].get("CPU")}
    assert_loopback_only([psutil.Process(), *psutil.Process().children(recursive=True)])


def test_update_supports_freeze_and_once(actor_pools, write_corpus_file, make_topic_corpus):
    model = Word2Vec(make_topic_corpus("abcd", 4000), alpha=0.025, **OPTIONS)
    old_words = list(model.wv.index_to_key)
    old_vectors = model.wv[old_words].copy()
    corpus = write_corpus_file(make_topic_corpus("ax", 4000, seed=1))
    assert model.update(corpus, freeze=True, once=True, ray=True).new_words == 20
    np.testing.assert_array_equal(model.wv[old_words], old_vectors)
    assert compute_topic_purity(model) > 0.99
    assert model.update(corpus, once=True).learnt_before


def test_load_corpus_selects_one_tokenizer_for_all_shards(actor_pools, write_corpus_file, caplog):
    corpus = [
        write_corpus_file([["SKU-1", "SKU-2"]] * 500, "a.txt"),
        write_corpus_file([["Big", "Cat"]] * 500),
    ]
    with pytest.raises(GrowvecError, match=r"contains ids such as 'SKU-1'.*--tokenizer"):
        Word2Vec(corpus, ray=True, epochs=1, **OPTIONS)
    corpus[1] = write_corpus_file([["1001", "1002"]] * 5000)
    model = Word2Vec(corpus[::-1], ray=True, epochs=1, **OPTIONS)
    assert set(model.wv.index_to_key) == {"SKU-1", "SKU-2", "1001", "1002"}
    assert "contains ids such as 'SKU-1'" in caplog.text


def test_update_accepts_empty_shard(actor_pools, write_corpus_file):
    corpus = Corpus(write_corpus_file([["a", "b"] * 50]), tokenize=str.split)
    assert Word2Vec(corpus, ray=True, **OPTIONS).wv.counts.tolist() == [50, 50]


def test_update_with_invalid_shard_leaves_model_unchanged(
    actor_pools, write_corpus_file, make_topic_corpus, serialize_model
):
    model = Word2Vec(make_topic_corpus(), **OPTIONS)
    corpus = write_corpus_file(make_topic_corpus("x", 4000))
    expected = serialize_model(model)
    corpus.write_bytes(corpus.read_bytes() + b"\xff\n")
    with pytest.raises(GrowvecError, match=r"^\S+corpus.txt from byte .* is not UTF-8"):
        model.update(corpus, ray=True)
    assert serialize_model(model) == expected


def test_update_is_identical_after_worker_or_driver_is_killed(
    cluster, actor_pools, write_corpus_file, make_topic_corpus, serialize_model, tmp_path, caplog
):
    corpus = write_corpus_file(make_topic_corpus("abcd", 4000))
    checkpoint = tmp_path / "checkpoint"
    expected = serialize_model(Word2Vec(corpus, ray=cluster.address, **OPTIONS))

    def kill_replica():
        os.kill(run_on_replica(actor_pools[-1].replicas[1], os.getpid), signal.SIGKILL)

    recovered = Word2Vec(corpus, ray=True, progress=call_after_round(8, kill_replica), **OPTIONS)
    assert "replica 2 died" in caplog.text
    assert serialize_model(recovered) == expected

    program = f"""if True:
        import os, growvec
        growvec.Word2Vec(**{OPTIONS}).update(
            {str(corpus)!r}, ray={cluster.address!r},
            checkpoint={str(checkpoint)!r}, checkpoint_seconds=0,
            progress=lambda p: p.total and p.tokens > p.total / 2 and os.kill(os.getpid(), 9),
        )"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    resumed = Word2Vec(**OPTIONS)
    resumed.update(corpus, ray=True, checkpoint=checkpoint)
    assert "resuming from" in caplog.text
    assert serialize_model(resumed) == expected


def test_cli_connects_to_cluster(
    cluster, actor_pools, write_corpus_file, make_topic_corpus, tmp_path, capsys
):
    model_path = str(tmp_path / "model.gv")
    old_path = str(write_corpus_file(make_topic_corpus(), "old.txt"))
    assert main(["train", old_path, "-o", model_path, "--ray", cluster.address, *FLAGS]) == 0
    new_path = str(write_corpus_file(make_topic_corpus("x")))
    assert main(["update", model_path, new_path, "--ray", "--replicas", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["words"] == 100
    assert [pool.replica_count for pool in actor_pools] == [2, 1]


def test_update_is_identical_after_node_failure(
    cluster, actor_pools, write_corpus_file, make_topic_corpus, serialize_model
):
    def remove_node():
        node_id = get_node_id(actor_pools[-1].replicas[0])
        cluster.remove_node(next(node for node in cluster.worker_nodes if node.node_id == node_id))

    corpus = write_corpus_file(make_topic_corpus())
    expected = serialize_model(Word2Vec(corpus, ray=True, **OPTIONS))
    recovered = Word2Vec(corpus, ray=True, progress=call_after_round(3, remove_node), **OPTIONS)
    assert serialize_model(recovered) == expected


def test_local_cluster_uses_only_loopback_and_stops_its_processes(
    write_corpus_file, make_topic_corpus
):
    program = f"""if True:
        import growvec, ray._common.utils, ray._private.utils
        # Simulate a container that has 1 GiB of memory.
        ray._common.utils.get_system_memory = lambda: 1 << 30
        ray._private.utils.get_system_memory = lambda: 1 << 30
        ray._private.utils.get_used_memory = lambda: 300 << 20
        pause_training = lambda p: p.stage == "training" and input("running\\n")
        corpus = {str(write_corpus_file(make_topic_corpus()))!r}
        growvec.Word2Vec(corpus, ray=True, replicas=1, progress=pause_training, **{OPTIONS})
        input("done\\n")"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with psutil.Popen([sys.executable, "-c", program], env=environment, **pipes) as driver:
        assert driver.stdout.readline() == "running\n"
        children = driver.children(recursive=True)
        assert_loopback_only([driver, *children])
        print(file=driver.stdin, flush=True)
        assert driver.stdout.readline() == "done\n"
        psutil.wait_procs(children, timeout=0)
        assert [each for each in children if each.is_running() and each.status() != "zombie"] == []
        driver.communicate("\n")
    assert driver.returncode == 0


@pytest.mark.parametrize(
    ("model_options", "update_options", "message"),
    [
        ({}, {"replicas": 2}, "replicas=2 requires a cluster: also pass ray"),
        ({}, {"ray": True, "replicas": 0}, "replicas must be an integer"),
        ({}, {"ray": "corpus.txt"}, "HOST:PORT or auto, not 'corpus.txt'"),
        ({"batch_size": 100}, {"ray": True}, "batch_size=100 requires training in corpus order"),
        ({}, {"ray": True, "history": [["a"]]}, "one machine only"),
        ({}, {"ray": True, "callbacks": [print]}, "omit callbacks"),
    ],
)
def test_update_rejects_unsupported_options(
    model_options, update_options, message, write_corpus_file
):
    with pytest.raises(GrowvecError, match=message):
        Word2Vec(**model_options).update(write_corpus_file([["a"]]), **update_options)


def test_update_rejects_imported_model(make_topic_corpus, write_corpus_file):
    model = Word2Vec.from_vectors(Word2Vec(make_topic_corpus(), **OPTIONS).wv)
    with pytest.raises(GrowvecError, match="imported vectors are updated on one machine"):
        model.update(write_corpus_file([["a"]]), ray=True)


def test_connect_fails_immediately_if_port_is_not_listening(write_corpus_file, monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(GrowvecError, match=r"cannot join the Ray cluster at 127.*refused"):
            Word2Vec(write_corpus_file([["a"]]), ray=f"127.0.0.1:{bound_socket.getsockname()[1]}")


def test_sharded_corpus_deduplicates_like_local_corpus(actor_pools, tmp_path, monkeypatch):
    """Shard boundaries fall inside an ID file and inside a long line. One replica is replaced."""
    monkeypatch.setattr("growvec.distributed.sharded_corpus._INDEX_BATCH_SIZE", 1)
    signature = "please write to the office on larkspur road\n"
    long_line = "ab cd " * 600_000
    ids = "1 2 3 4 5 6 7 8\n" * 600 + signature * 3000
    corpora = {
        "ids": {"a.txt": signature * 2, "b.txt": ids, "c.txt": signature + "the end"},
        "long": {"a.txt.gz": f"{signature}{long_line}\n{signature}{long_line}\nthe end"},
    }
    settings = Settings(workers=1)

    def summarize_corpus(corpus):
        vocabulary = Vocabulary(1)
        vocabulary.add_counts(corpus.iter_vocabularies())
        if isinstance(corpus, ShardedTokenizedCorpus) and corpus.duplicate_token_count > 100:
            ray.kill(corpus._pool.replicas[1])
        encoded = corpus.encode_rows(vocabulary.get_rows)
        rows = np.concatenate(encoded.map_shards(lambda shard: shard.read_rows(0, shard.length)))
        totals = corpus.token_count, corpus.line_count
        duplicates = corpus.duplicate_line_count, corpus.duplicate_token_count
        counts = dict(zip(vocabulary.words, vocabulary.counts.tolist(), strict=True))
        return totals, duplicates, counts, corpus.compute_fingerprint(), rows[rows >= 0].tobytes()

    for name, files in corpora.items():
        (tmp_path / name).mkdir()
        for file_name, text in files.items():
            encode = gzip.compress if file_name.endswith(".gz") else bytes
            (tmp_path / name / file_name).write_bytes(encode(text.encode()))
        with load_corpus(tmp_path / name, settings, ignore_progress) as local_corpus:
            expected = summarize_corpus(local_corpus)
        assert local_corpus.duplicate_line_count == 2
        with closing(ActorPool(2, 1)) as pool:
            sharded_corpus = ShardedTokenizedCorpus(pool, resolve_corpus(tmp_path / name), settings)
            assert summarize_corpus(sharded_corpus) == expected


def test_update_resumes_after_interrupt(actor_pools, write_corpus_file, make_topic_corpus):
    def raise_interrupt():
        raise KeyboardInterrupt

    model = Word2Vec(make_topic_corpus("abcd", 4000), **OPTIONS)
    corpus = write_corpus_file(make_topic_corpus("ax", 4000, seed=1))
    with pytest.raises(KeyboardInterrupt):
        model.update(corpus, ray=True, progress=call_after_round(2, raise_interrupt))
    assert 0 < model.updates[-1].trained < model.updates[-1].planned
    assert model.update(corpus, ray=True).new_words == 20
    assert len(model.updates) == 2
    assert model.updates[-1].trained == model.updates[-1].planned
    assert compute_topic_purity(model) > 0.99
