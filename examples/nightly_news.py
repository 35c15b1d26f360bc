"""Update a model with one day's articles: nightly_news.py news.gv articles/2025-03-14/

The first run creates the model. Later runs print the loss on the day's text, and then train on it.
"""

import sys
from contextlib import suppress
from pathlib import Path

from growvec import GrowvecError, Word2Vec

model_path, articles_path = map(Path, sys.argv[1:])
model = Word2Vec.load(model_path) if model_path.exists() else Word2Vec()
# The loss is undefined for a new model or an empty day. Invalid text still makes the update fail.
with suppress(GrowvecError):
    print(f"loss on the day's text before training: {model.loss(articles_path):.2f}")
report = model.update(articles_path)
print(report)
for word in report.added[:10]:
    print(f"{word}:", *(neighbor for neighbor, _ in model.wv.most_similar(word, topn=5)))
model.save(model_path)
