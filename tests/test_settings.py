import numpy as np
import pytest

from growvec import GrowvecError, Word2Vec


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"vector_size": 0}, "vector_size must be an integer from 1"),
        ({"window": 2.5}, "window must be an integer"),
        ({"window": None}, "window must be"),
        ({"epochs": 0}, "epochs"),
        ({"workers": -1}, "workers"),
        ({"sample": -1}, "sample"),
        ({"rate": float("nan")}, "rate"),
        ({"sg": "yes"}, "sg must be True or False"),
        ({"hs": True, "negative": 5}, "not both"),
        ({"negative": 0}, "nothing to train"),
        ({"optimizer": "adam"}, "one of rowwise, adagrad, sgd"),
        ({"optimizer": "adagrad", "alpha": 0.1}, "takes rate"),
        ({"alpha": 0.1, "rate": 0.1}, "takes alpha"),
        ({"alpha": 0.01, "min_alpha": 0.1}, "above alpha"),
        ({"tokenizer": "bpe"}, "tokenizer"),
        ({"mincount": 1}, "did you mean 'min_count'"),
    ],
)
def test_settings_error_names_invalid_option(options, cause):
    with pytest.raises(GrowvecError, match=cause):
        Word2Vec(**options)


def test_settings_defaults_depend_on_other_options():
    assert (Word2Vec().sg, Word2Vec().negative, Word2Vec().optimizer) == (True, 5, "rowwise")
    assert Word2Vec(hs=1).negative == Word2Vec(hs=1, negative=0).negative == 0
    assert Word2Vec(alpha=0.05).optimizer == "sgd"
    assert Word2Vec(optimizer="sgd").alpha == 0.025


def test_settings_with_numpy_scalars_round_trip(tmp_path):
    Word2Vec(window=np.int64(3), sample=np.float32(0.5), sg=np.False_).save(tmp_path / "m.gv")
    model = Word2Vec.load(tmp_path / "m.gv")
    assert (model.window, model.sample, model.sg) == (3, 0.5, False)
