"""Fine-tune pretrained vectors on a domain's text, and show the words that were added or changed.

python adapt_vectors.py glove.6B.100d.txt papers/ adapted.bin
"""

import argparse

from growvec import KeyedVectors, Word2Vec

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("vectors", help="a word2vec, GloVe or fastText .vec file")
parser.add_argument("text", help="a file or directory of the domain's text")
parser.add_argument("output", help="the output file; a .bin suffix selects the binary format")
parser.add_argument("--freeze", action="store_true", help="add words without changing old vectors")
arguments = parser.parse_args()

original = KeyedVectors.load_any(arguments.vectors)
model = Word2Vec.from_vectors(original)
print(model.update(arguments.text, freeze=arguments.freeze))
model.wv.export(arguments.output)


def format_neighbors(wv, word):
    return ", ".join(neighbor for neighbor, _ in wv.most_similar(word, topn=5))


def compute_cosine_to_original(word):
    return original.get_vector(word, norm=True) @ model.wv.get_vector(word, norm=True)


added_words, moved_words, _ = model.wv.changes_since(original)
for word in added_words[:5]:
    print(f"new {word}: {format_neighbors(model.wv, word)}")

for word in sorted(moved_words, key=compute_cosine_to_original)[:5]:
    print(f"moved {word}: {format_neighbors(original, word)} -> {format_neighbors(model.wv, word)}")
