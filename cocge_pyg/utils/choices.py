"""The values of the settings that are a choice. The command line reads them before it has imported torch."""

from typing import Literal

InputKind = Literal["image", "text", "features"]
World = Literal["open", "closed"]
Backend = Literal["csr", "edge_index", "torch_sparse"]
ComputePath = Literal["auto", "factored", "gcnconv"]
Precision = Literal["float32", "float16", "bfloat16"]
Extraction = Literal["exact", "rotated-int8", "int8"]

# What the output calls the labelled things.
NOUNS: dict[InputKind, str] = {"image": "images", "text": "texts", "features": "rows"}
