"""Updates of imported vectors: adaptation to a domain, missing words and peak memory."""

from collections import Counter

import numpy as np
from scipy.stats import spearmanr

from benchmarks.context import MODES, WORKER_COUNT, read_lines, select_first_lines
from benchmarks.measurement import measure_python_process, score_vectors
from benchmarks.trainers import TrainingJob, load_gensim_model, run_gensim
from growvec import KeyedVectors, Word2Vec

_MISSING_WORD_COUNT = 200


def score_domain_adaptation(context):
    """Update imported vectors with biomedical text, frozen and unfrozen."""
    lines, held_out_lines = context.split_held_out(read_lines(context.prepare_domain("biomed")))
    corpus = context.write_lines("training", lines)
    held_out = context.write_lines("held-out", held_out_lines)
    for source, vectors_path, counts_path in _export_pretrained_vectors(context):
        original = KeyedVectors.load_word2vec_format(vectors_path, counts_path)
        yield {"source": source, **score_vectors(original, context)}
        for mode in context.modes:
            for freeze in (False, True):
                model = _import_and_update(vectors_path, counts_path, mode, [corpus], freeze)
                added, moved, _ = model.wv.changes_since(original)
                distances = _compute_cosine_distances(original, model.wv, moved)
                yield {
                    "source": source,
                    "mode": mode,
                    "freeze": freeze,
                    **score_vectors(model.wv, context),
                    "added_count": len(added),
                    "moved_count": len(moved),
                    "mean_distance": np.mean(distances or [0.0]),
                    "max_distance": max(distances, default=0.0),
                    "loss": model.loss(held_out),
                }


def score_missing_words(context):
    """Remove 200 of MEN's words from the vectors, train them on other text, and score their pairs.

    The text is 8M tokens in one update, then for CBOW 1M tokens in one update and in 50.
    """
    lines = read_lines(context.prepare_shard(2))
    short_lines = select_first_lines(lines, context.scale_count(1_000_000))
    cases = [(mode, lines, 1) for mode in context.modes]
    cases += [("cbow-ns", short_lines, 1), ("cbow-ns", short_lines, 50)]
    men_lines = context.get_evaluation_path("men").read_text().splitlines()
    for source, vectors_path, counts_path in _export_pretrained_vectors(context):
        original = KeyedVectors.load_word2vec_format(vectors_path, counts_path)
        pairs = _select_known_pairs(map(str.split, men_lines), original)
        words = sorted({word for pair in pairs for word in pair[:2]})
        missing = set(np.random.default_rng(0).permutation(words)[:_MISSING_WORD_COUNT].tolist())
        pairs = [pair for pair in pairs if missing.intersection(pair[:2])]
        remaining = [word for word in original if word not in missing]
        reduced_path = context.work_directory / f"{source}-reduced.bin"
        KeyedVectors(remaining, None, original[remaining]).export(reduced_path)
        for mode, case_lines, update_count in cases:
            updates = context.write_parts(case_lines, update_count)
            token_count = sum(len(line.split()) for line in case_lines)
            for freeze in (False, True):
                wv = _import_and_update(reduced_path, counts_path, mode, updates, freeze).wv
                known_pairs = _select_known_pairs(pairs, wv)
                yield {
                    "source": source,
                    "mode": mode,
                    "token_count": token_count,
                    "update_count": update_count,
                    "freeze": freeze,
                    "recovered_count": sum(word in wv for word in missing),
                    "pair_count": len(known_pairs),
                    "original_men": _score_pairs(known_pairs, original),
                    "men": _score_pairs(known_pairs, wv),
                }


def measure_import_memory(context):
    """Import 3M random vectors, update them and export the changes, each in its own process."""
    corpus = context.prepare_domain("biomed")
    directory = context.work_directory
    vectors_path = directory / "vectors.bin"
    old_path = directory / "old.gv"
    new_path = directory / "new.gv"
    _write_random_vectors(vectors_path, corpus, context.scale_count(3_000_000), vector_size=300)

    def measure_command(*arguments):
        return measure_python_process("-m", "growvec", *arguments).peak_megabytes

    import_peak = measure_command("import", vectors_path, "-o", old_path, "--workers", WORKER_COUNT)
    vectors_path.unlink()
    update_peak = measure_command("update", old_path, corpus, "-o", new_path)
    export_peak = measure_command("export", new_path, directory / "new.bin", "--since", old_path)
    yield {
        "model_megabytes": new_path.stat().st_size / 1e6,
        "import_peak_megabytes": import_peak,
        "update_peak_megabytes": update_peak,
        "export_peak_megabytes": export_peak,
    }


def _export_pretrained_vectors(context):
    """Yield the name, vectors file and counts file of gensim's CBOW and growvec's skip-gram."""
    corpus = context.prepare_wikipedia()
    gensim_path = context.work_directory / "gensim.model"
    run_gensim(TrainingJob(corpus, "cbow-ns"), gensim_path)
    sources = {
        "gensim": load_gensim_model(gensim_path).wv,
        "growvec": Word2Vec(corpus, epochs=3, workers=WORKER_COUNT).wv,
    }
    for source, wv in sources.items():
        vectors_path = context.work_directory / f"{source}.bin"
        counts_path = context.work_directory / f"{source}.vocab"
        wv.save_word2vec_format(str(vectors_path), str(counts_path), binary=True)
        yield source, vectors_path, counts_path


def _import_and_update(vectors_path, counts_path, mode, updates, freeze):
    model = Word2Vec.from_vectors(vectors_path, counts_path, workers=WORKER_COUNT, **MODES[mode])
    for path in updates:
        model.update(path, freeze=freeze)
    return model


def _compute_cosine_distances(old_wv, new_wv, words):
    return [
        1 - old_wv.get_vector(word, norm=True) @ new_wv.get_vector(word, norm=True)
        for word in words
    ]


def _select_known_pairs(pairs, wv):
    return [pair for pair in pairs if pair[0] in wv and pair[1] in wv]


def _score_pairs(pairs, wv):
    similarities = [wv.similarity(first, second) for first, second, _ in pairs]
    return spearmanr(similarities, [float(rating) for _, _, rating in pairs]).statistic


def _write_random_vectors(path, corpus, word_count, vector_size):
    """Include 90% of the words of `corpus`, so that an update with it has old and new words."""
    counts = Counter(corpus.read_bytes().split())
    words = [word for rank, (word, _) in enumerate(counts.most_common()) if rank % 10]
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(b"%d %d\n" % (word_count, vector_size))
        for index in range(word_count):
            word = words[index] if index < len(words) else b"w_%d" % index
            vector = rng.random(vector_size, np.float32) - 0.5
            file.write(b"%s %s\n" % (word, vector.tobytes()))
