"""Recommend items from the baskets of a simulated store that adds and removes items every week."""

import numpy as np

from growvec import Word2Vec

rng = np.random.default_rng(0)
# The first digit of an item ID is its category, and each basket contains items of one category.
categories = [list(range(1000 * category, 1000 * category + 20)) for category in range(1, 9)]


def generate_baskets(basket_count):
    for category in rng.integers(len(categories), size=basket_count):
        yield rng.choice(categories[category], rng.integers(2, 7), replace=False)


# A basket is unordered, so the window spans the whole basket.
model = Word2Vec(generate_baskets(10_000), window=1000, shrink_windows=False, sample=0)

for week in range(1, 4):
    discontinued_items = [items.pop(0) for items in categories]
    for items in categories:
        items.append(items[-1] + 1)
    model.remove(discontinued_items)
    report = model.update(generate_baskets(1000))
    item = report.added[0]
    # ignore_missing skips items that are not in the vocabulary yet, such as 999.
    similar_items = model.wv.most_similar([item, 999], topn=3, ignore_missing=True)
    print(f"week {week}: {report.new_words} new items; with {item}, try", *dict(similar_items))
