"""Write the table from which `bnf train verifier` trains the shipped verifier.

It holds a sample of ChatProtect's development pairs, and of the model-labelled training pairs of chat_explanations.
A sixth of the topics and premises is held out, for `benchmarks.verifier --validation`.
"""

import zlib
from pathlib import Path

import pandas as pd

from benchmarks.common import create_parser

LABELS_DIRECTORY = Path(__file__).with_name("labels")
COLUMNS = ["sentence_a", "sentence_b", "contradict"]


def read_chat_pairs(data: Path, split: str) -> pd.DataFrame:
    """Join the labels of `split` ("train" or "test") with the rows of chat_explanations that they index."""
    rows = pd.read_csv(data / "contradictions/chat_explanations.csv.gz")
    pairs = pd.read_csv(LABELS_DIRECTORY / f"chat_explanations_{split}.csv")
    for side in "ab":
        selected = rows.loc[pairs[f"index_{side}"], ["premise", "hypothesis", "explanation"]]
        pairs[["topic", f"question_{side}", f"sentence_{side}"]] = selected.to_numpy()
    return pairs


def sample_pairs(pairs: pd.DataFrame, positive_count: int, negative_count: int, *, held_out: bool) -> pd.DataFrame:
    """Return a stratified sample of the held-out topics, or of the others."""
    pairs = pairs[pairs["topic"].map(lambda topic: zlib.crc32(topic.encode()) % 6 == 0) == held_out]
    counts = {1: positive_count, 0: negative_count}
    return pd.concat(pairs[pairs["contradict"] == label].sample(counts[label], random_state=0) for label in counts)


def main(data: Path, out: Path) -> None:
    chat = sample_pairs(read_chat_pairs(data, "train"), 400, 600, held_out=False)
    prose = sample_pairs(pd.read_csv(data / "contradictions/dev.csv.gz"), 110, 240, held_out=False)
    pd.concat([chat, prose])[COLUMNS].to_csv(out, index=False)


if __name__ == "__main__":
    parser = create_parser(__doc__, validation=False, weights=False)
    parser.add_argument("--out", type=Path, required=True, help="the CSV file to write")
    main(**vars(parser.parse_args()))
