"""CPU time to update SGNS and to retrain it, as the old text grows (Kaji and Kobayashi)."""

from experiments.common import (
    InMemoryCorpus,
    add_repeats_argument,
    combine_runs,
    create_argument_parser,
    print_table,
    time_update,
)
from experiments.negative_sampling import BATCH_SIZES, create_sgns_settings
from experiments.plotting import create_figure, plot_lines
from growvec import Word2Vec

OLD_TO_NEW_RATIOS = (1, 2, 4, 6, 9, 14)
"""The old text's length, as a multiple of the new text's."""


def measure_times(corpus, settings_by_method):
    """Reuse each updated model for the next size, but train the batch model from scratch."""
    new_token_count = len(corpus) // (OLD_TO_NEW_RATIOS[-1] + 1)
    updated_models = {
        method: Word2Vec(**settings)
        for method, settings in settings_by_method.items()
        if method != "batch"
    }
    trained_token_count = 0
    times = {}
    for ratio in OLD_TO_NEW_RATIOS:
        start = ratio * new_token_count
        stop = start + new_token_count
        batch_model = Word2Vec(**settings_by_method["batch"])
        times[start] = {"batch": time_update(batch_model, sentences=corpus[:stop])}
        for method, model in updated_models.items():
            model.update(corpus[trained_token_count:start])
            times[start][method] = time_update(model, sentences=corpus[start:stop])
        trained_token_count = stop
    return times


def compute_savings(times):
    return {
        size: {method: 1 - row[method] / row["batch"] for method in row if method != "batch"}
        for size, row in times.items()
    }


def main(argv=None):
    parser = create_argument_parser(__doc__, "noise-time.png")
    add_repeats_argument(parser)
    arguments = parser.parse_args(argv)
    corpus = InMemoryCorpus(arguments.corpus, arguments.tokens)
    settings = {method: create_sgns_settings(arguments, method) for method in BATCH_SIZES}
    times = combine_runs((measure_times(corpus, settings) for _ in range(arguments.repeats)), min)
    print_table("old tokens, seconds", times)
    print_table("old tokens, time saved", compute_savings(times), ".0%")
    with create_figure(arguments.figure, 1) as (axes,):
        plot_lines(axes, times, xlabel="old tokens", ylabel="CPU seconds", ylim=(0, None))
    return times


if __name__ == "__main__":
    main()
