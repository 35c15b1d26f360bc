"""The methods that Peng et al. compare for adding new text to a hierarchical softmax model."""

import copy

import numpy as np

from experiments.common import create_base_settings
from growvec import Settings, Word2Vec
from growvec.kernels.sampling import NO_TARGET
from growvec.objectives.tree_rebuild import rebuild_tree

ARCHITECTURES = {"CBOW": False, "skip-gram": True}
"""The value of `sg` for each architecture."""
TREE_POLICIES = {"incremental": "rebuild", "T-Reserved": "fixed", "graft": "graft"}
UPDATE_RATIOS = (5e-6, 5e-5, 5e-4, 5e-3, 0.05, 0.5)
"""The paper's update sizes, from 10 KB to 1 GB, relative to its 2 GB of old text."""
_DEFAULT_REPLAY = {"replay_memory": Settings.replay_memory, "replay_ratio": Settings.replay_ratio}


def add_optimizer_argument(parser):
    parser.add_argument(
        "--default-steps",
        action="store_true",
        help="use growvec's default optimizer and CBOW mean instead of the paper's SGD and sum",
    )


def create_tree_settings(arguments, sg, seed=1):
    settings = create_base_settings(arguments) | {"hs": True, "sg": sg, "seed": seed}
    if getattr(arguments, "default_steps", False):
        return settings
    return settings | {"optimizer": "sgd", "cbow_mean": False}


class UpdateExperiment:
    """Splits `corpus` into old text and `update_ratio` times as much new text."""

    def __init__(self, corpus, settings, update_ratio=UPDATE_RATIOS[-1]):
        self.corpus = corpus
        self.settings = settings
        self.old_token_count = round(len(corpus) / (1 + update_ratio))
        self.new_token_count = len(corpus) - self.old_token_count
        self.old_model = Word2Vec(corpus[: self.old_token_count], **settings | _DEFAULT_REPLAY)

    @property
    def update_sizes(self):
        """The paper's update sizes in tokens, except those that round to zero."""
        sizes = (round(ratio * self.old_token_count) for ratio in UPDATE_RATIOS)
        return sorted({min(size, self.new_token_count) for size in sizes} - {0})

    def prepare_update(self, method, token_count):
        """Return a model and the `update` arguments that apply `method` to it."""
        stop = self.old_token_count + token_count
        if method == "global":
            return Word2Vec(**self.settings), {"sentences": self.corpus[:stop]}
        model = copy.deepcopy(self.old_model)
        policy = TREE_POLICIES[method]
        if policy != "graft":  # Only growvec's default update uses replay.
            model.replay_memory = model.replay_ratio = 0
        history = self.corpus[: self.old_token_count] if policy == "rebuild" else None
        new_text = self.corpus[self.old_token_count : stop]
        return model, {"sentences": new_text, "tree": policy, "history": history}

    def train_model(self, method):
        model, update_arguments = self.prepare_update(method, self.new_token_count)
        model.update(**update_arguments)
        return model

    def train_all_models(self):
        return {method: self.train_model(method) for method in ("global", *TREE_POLICIES)}

    def train_reference_model(self):
        """Train on the whole corpus, with a different seed than the "global" model's."""
        return Word2Vec(self.corpus[:], **self.settings | {"seed": self.settings["seed"] + 1})


def get_model_arrays(model):
    """Return the model file's arrays. An update does not change an old word's row index."""
    return model.__getstate__()[0].arrays


def rebuild_old_tree(old_model, updated_model):
    """Apply the paper's method to the tree of `old_model`, with the counts of `updated_model`."""
    counts = np.array(get_model_arrays(updated_model)["counts"])
    added_rows = np.arange(len(old_model.wv), len(counts))
    return rebuild_tree(get_model_arrays(old_model)["tree_parents"], counts, added_rows)


def flatten_paths(paths):
    """Return the row in `paths` and the tree node of every path element."""
    rows, columns = np.nonzero(paths != NO_TARGET)
    return rows, paths[rows, columns] >> 1
