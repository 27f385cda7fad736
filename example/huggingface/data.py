"""Sentences that state sums, so that there is no data set to download."""

import torch
from torch.utils.data import Dataset
from transformers import PreTrainedTokenizerBase

LARGEST_TERM = 100


class SumsDataset(Dataset):
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.tokenizer = tokenizer

    def __len__(self) -> int:
        return LARGEST_TERM**2

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        a, b = divmod(index, LARGEST_TERM)
        # Each of these numbers is one token, so all sentences are equally long.
        tokens = torch.tensor(self.tokenizer(f"The sum of {a} and {b} is {a + b}.")["input_ids"])
        return {"input_ids": tokens, "labels": tokens}
