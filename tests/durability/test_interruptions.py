import signal
import time
from pathlib import Path

import pytest

from growvec import GrowvecError, Word2Vec
from growvec.cli.app import main
from growvec.storage.files import get_sidecar_path
from growvec.training.backend import CpuBackend
from growvec.training.state import ModelState

OPTIONS = {"vector_size": 16, "sample": 0, "workers": 1}


def send_interrupt_at(fraction):
    def send_interrupt(progress):
        if progress.stage == "training" and progress.tokens >= fraction * progress.total:
            signal.raise_signal(signal.SIGINT)

    return send_interrupt


@pytest.fixture
def window_counts(monkeypatch):
    """The number of windows in each training call. Without subsampling, each token has one."""

    def count_and_train(backend, windows, rate, *args, train=CpuBackend.train_windows, **kwargs):
        if rate:  # A call with rate 0 only measures the loss.
            counts.append(len(windows.spans))
        return train(backend, windows, rate, *args, **kwargs)

    counts = []
    monkeypatch.setattr(CpuBackend, "train_windows", count_and_train)
    return counts


def test_input_error_notes_that_model_is_unchanged(model_path, serialize_model):
    def generate_failing_corpus():
        yield from [["x1", "x2"]] * 1000
        raise ConnectionError

    loaded = Word2Vec.load(model_path)
    with pytest.raises(ConnectionError, match="the model is unchanged"):
        loaded.update(generate_failing_corpus())
    assert serialize_model(loaded) == model_path.read_bytes()


@pytest.mark.parametrize("workers", [1, 3])
def test_interrupt_notes_trained_positions(workers, window_counts, tmp_path, capsys):
    model = Word2Vec(**OPTIONS | {"workers": workers})
    with pytest.raises(KeyboardInterrupt) as caught:
        model.update([[*range(10)] * 4000], progress=send_interrupt_at(0.3))
    (record,) = model.updates
    assert (
        0 <= record.trained - sum(window_counts) <= 3 < record.planned - record.trained
    )  # Line ends.
    assert caught.value.__notes__ == [
        "the model is consistent; it counted all 40,000 tokens, added 10 new words and trained on "
        f"{record.trained:,} of 200,005 positions, over all epochs"
    ]
    model.save(tmp_path / "m.gv")
    assert main(["info", str(tmp_path / "m.gv")]) == 0
    assert "interrupted at" in capsys.readouterr().out


def test_jobs_respect_max_work(monkeypatch, window_counts):
    monkeypatch.setattr(CpuBackend, "job_limits", CpuBackend.job_limits._replace(max_work=1 << 22))
    options = OPTIONS | {"window": 1000, "epochs": 1}
    Word2Vec([[*range(10)] * 40] * 10, **options)
    assert sum(window_counts) == 4000 and max(window_counts) * 400 * 6 * 16 < 1.1 * (1 << 22)
    window_counts.clear()
    Word2Vec([[*range(5)]] * 800, **options)  # Short lines limit the work of a wide window.
    assert len(window_counts) == 2


def test_memory_error_during_counting_invalidates_model(model_path, monkeypatch):
    def raise_memory_error(state, delta):
        raise MemoryError

    loaded = Word2Vec.load(model_path)
    monkeypatch.setattr(ModelState, "apply_delta", raise_memory_error)
    with pytest.raises(MemoryError, match="load it again"):
        loaded.update("new.txt")
    for use in (lambda: loaded.save(model_path), lambda: loaded.update("new.txt")):
        with pytest.raises(GrowvecError, match="load it again"):
            use()


@pytest.mark.parametrize("fraction", [0.1, 0.7])
@pytest.mark.parametrize("options", [{}, {"hs": True}, {"alpha": 0.05}, {"batch_size": 1000}])
def test_resumed_update_equals_uninterrupted_update(
    make_topic_corpus, tmp_path, serialize_model, window_counts, options, fraction
):
    def create_model():
        return Word2Vec(make_topic_corpus(count=500), table_size=1000, **OPTIONS | options)

    text = make_topic_corpus("ax")
    checkpoint_options = {"checkpoint": tmp_path / "checkpoint", "checkpoint_seconds": 0}
    expected, crashed, resumed = (create_model() for _ in range(3))
    window_counts.clear()
    expected.update(text)
    window_count = sum(window_counts)
    with pytest.raises(KeyboardInterrupt):
        crashed.update(text, progress=send_interrupt_at(fraction), **checkpoint_options)
    window_counts.clear()
    resumed.update(text, checkpoint=checkpoint_options["checkpoint"])
    assert window_count - sum(window_counts) > (fraction - 0.05) * 5 * 20_000
    assert serialize_model(resumed) == serialize_model(expected)
    assert not checkpoint_options["checkpoint"].exists()


@pytest.mark.parametrize("change", ["text", "epochs", "model", "damage"])
def test_checkpoint_of_another_run_is_ignored(model_path, serialize_model, caplog, change):
    with pytest.raises(KeyboardInterrupt):
        checkpoint_options = {"checkpoint": "c", "checkpoint_seconds": 0}
        Word2Vec.load(model_path).update(
            "new.txt", progress=send_interrupt_at(0.5), **checkpoint_options
        )
    if change == "text":
        Path("new.txt").write_text("".join(sorted(Path("new.txt").read_text().splitlines(True))))
    if change == "model":
        assert main(["update", "m.gv", "other.txt"]) == 0
    if change == "damage":
        Path("c").write_bytes(Path("c").read_bytes()[:-50] + bytes(50))
    plain, checkpointed = Word2Vec.load(model_path), Word2Vec.load(model_path)
    epochs = 4 if change == "epochs" else None
    plain.update("new.txt", epochs=epochs)
    checkpointed.update("new.txt", epochs=epochs, checkpoint="c")
    assert "ignoring checkpoint" in caplog.text
    assert serialize_model(checkpointed) == serialize_model(plain)


def test_retry_deletes_obsolete_checkpoint(model_path, monkeypatch):
    command = ["update", "m.gv", "new.txt", "--checkpoint", "0.000001"]
    with monkeypatch.context() as patch:
        patch.setattr("growvec.model.delete_checkpoint", lambda path: None)
        assert main(command) == 0
    expected = model_path.read_bytes()
    assert get_sidecar_path(model_path, "checkpoint").exists()
    assert main(command) == 0
    assert (
        not get_sidecar_path(model_path, "checkpoint").exists()
        and model_path.read_bytes() == expected
    )


@pytest.mark.parametrize("other", ["model", "text", "options", "next update"])
def test_retry_keeps_checkpoint_of_another_run(model_path, make_topic_corpus, monkeypatch, other):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    Word2Vec(make_topic_corpus(), **OPTIONS).save(model_path)
    finished, unfinished = Word2Vec.load(model_path), Word2Vec.load(model_path)
    finished.update("new.txt", once=True)
    if other == "model":
        unfinished = Word2Vec(make_topic_corpus("y"), **OPTIONS)
    if other == "next update":
        unfinished.update("new.txt", once=True)
    text = "other.txt" if other in ("text", "next update") else "new.txt"
    checkpoint_options = {"once": True, "checkpoint": "c", "checkpoint_seconds": 0}
    with pytest.raises(KeyboardInterrupt):
        unfinished.update(
            text, freeze=other == "options", progress=send_interrupt_at(0.5), **checkpoint_options
        )
    assert finished.update("new.txt", **checkpoint_options).learnt_before
    finished.save(model_path)
    assert Path("c").exists()


@pytest.mark.parametrize("call", ["empty", "repeat"])
def test_update_without_training_keeps_unfinished_checkpoint(model_path, call):
    loaded = Word2Vec.load(model_path)
    checkpoint_options = {"once": True, "checkpoint": "c", "checkpoint_seconds": 0}
    loaded.update("new.txt", once=True)
    with pytest.raises(KeyboardInterrupt):
        loaded.update("other.txt", progress=send_interrupt_at(0.5), **checkpoint_options)
    loaded.update([] if call == "empty" else "new.txt", **checkpoint_options)
    loaded.save("elsewhere.gv")
    assert Path("c").exists()


def test_checkpoint_rejects_existing_file_of_another_kind(model_path):
    for path in (model_path, "new.txt"):
        with pytest.raises(GrowvecError, match="is not a checkpoint"):
            Word2Vec.load(model_path).update("new.txt", checkpoint=path)


def test_cli_resumes_after_interrupt(model_path, start_command, monkeypatch, caplog):
    command_line = (
        "train new.txt -o long.gv --vector-size 16 --workers 2 --epochs 1000000 --checkpoint 0.05"
    )
    process = start_command(command_line)
    while not get_sidecar_path("long.gv", "checkpoint").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1].decode().splitlines() == [
        "growvec: interrupted",
        "growvec: nothing was saved to long.gv",
        "growvec: the same command will resume from its last checkpoint",
    ]
    assert process.returncode == 130 and not Path("long.gv").exists()
    monkeypatch.setattr(CpuBackend, "upload_weights", lambda *_: signal.raise_signal(signal.SIGINT))
    assert main(command_line.split()) == 130
    assert "resuming from" in caplog.text


def test_retry_completes_interrupted_update_without_recounting(make_topic_corpus, tmp_path):
    model = Word2Vec(**OPTIONS)
    text = make_topic_corpus()
    with pytest.raises(KeyboardInterrupt):
        model.update(text, once=True, progress=send_interrupt_at(0.1))
    model.save(tmp_path / "m.gv")
    model = Word2Vec.load(tmp_path / "m.gv")
    assert model.update(text, once=True).learnt_before is None
    assert model.updates[-1].trained == model.updates[-1].planned > 0
    assert model.wv.counts.sum() == 20_000
    assert model.update(text, once=True).learnt_before
