"""The CIDEr-D reward beside pycocoevalcap's on a training batch: a sampled and a greedy caption for 128 images."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.cider.cider_scorer import CiderScorer

from cocge_pyg.captioning.cider import CiderD
from cocge_pyg.captioning.data import read_captions
from cocge_pyg.captioning.tokens import Vocabulary

BATCH, WORDS, TURNS = 128, 16, 15


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="captions, as cocge caption train takes them")
    split = read_captions(parser.parse_args().data).split("train")
    words = Vocabulary.counted(split.all_captions, 1)
    ours = CiderD(words.encode(split.all_captions), split.counts, count_end=True)
    references = {row: [" ".join([*text, "<end>"]) for text in texts] for row, texts in enumerate(split.captions)}
    # Captions that partly fit: the start of one of the image's own, and the rest of the last image's.
    captions = [(texts[0][:5] + split.captions[row - 1][0][5:])[:WORDS] for row, texts in enumerate(split.captions)]
    texts = {row: [" ".join([*caption, "<end>"][:WORDS])] for row, caption in enumerate(captions)}
    tokens, rows = words.encode(captions, WORDS), torch.arange(min(BATCH, len(split)))
    expected = torch.from_numpy(Cider().compute_score(references, texts)[1])

    def theirs() -> None:
        """Without counting document frequencies, which training does once."""
        scorer = CiderScorer()
        for row in rows.tolist():
            scorer += texts[row][0], references[row]
        scorer.document_frequency = corpus.document_frequency
        scorer.compute_cider()

    corpus = CiderScorer()
    for row in references:
        corpus += None, references[row]
    corpus.compute_doc_freq()
    variants: dict[str, Callable[[], object]] = {"pycocoevalcap": theirs, "ours": lambda: ours(tokens[rows], rows)}
    seconds: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(TURNS):
        for name, score in variants.items():
            started = time.perf_counter()
            score()
            score()
            seconds[name].append(time.perf_counter() - started)
    result = {f"{name}_ms": round(1000 * statistics.median(times), 2) for name, times in seconds.items()}
    result["speed_up"] = round(result["pycocoevalcap_ms"] / result["ours_ms"], 1)
    result["largest_difference"] = float((ours(tokens, torch.arange(len(split))) - expected).abs().max())
    print(json.dumps(result | {"images": len(split), "threads": torch.get_num_threads()}))


if __name__ == "__main__":
    main()
