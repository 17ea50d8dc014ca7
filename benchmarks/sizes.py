"""The benchmark's problem sizes, and what each variant is expected to take at them."""

from dataclasses import dataclass

BATCH, FEATURES, WORDS, HIDDEN, EMBEDDING = 256, 512, 300, 300, 512
NEGATIVES = 4096
EVALUATION_IMAGES = 7000
PRODUCT_SIDE, PRODUCT_REPEATS = 2048, 8
PRODUCT_FLOP = 2 * PRODUCT_SIDE**3 * PRODUCT_REPEATS


@dataclass(frozen=True)
class Size:
    states: int
    objects: int
    seen: int

    @property
    def pairs(self) -> int:
        return self.states * self.objects


SIZES = {
    "ut-zappos": Size(16, 12, 83),
    "mit-states": Size(115, 245, 1262),
    "cgqa": Size(413, 674, 5592),
    "tenfold": Size(1306, 2132, 55920),
}

STEPS = (
    "written_out",
    "written_out_coo",
    "dense",
    "gcnconv_edge_index",
    "gcnconv_csr",
    "gcnconv_torch_sparse",
    "exact",
    "exact_recompute",
    "sampled",
)


def estimated_bytes(variant: str, size: Size) -> int:
    """Peak memory with the import, from the float32 values that a variant holds for each pair; a little high."""
    all_nodes = 2 * WORDS + 3 * HIDDEN + 5 * EMBEDDING + 3 * BATCH
    values = {
        "written_out": all_nodes,
        "written_out_coo": all_nodes,
        "dense": all_nodes + size.pairs + size.states + size.objects,
        "gcnconv_edge_index": all_nodes + 5 * HIDDEN,
        "gcnconv_csr": all_nodes,
        "gcnconv_torch_sparse": all_nodes,
        "exact": BATCH + 20,
        "exact_one_thread": BATCH + 20,
        "exact_two_ranks": BATCH + 1000,
        "evaluation_product": HIDDEN + 1,
        "build": WORDS + 100,
    }.get(variant, 30)
    return 2**30 + 4 * size.pairs * values
