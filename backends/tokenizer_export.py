"""Print a model's tokenizer as tokenizer.json: `python tokenizer_export.py MODEL [REVISION]`.

It is for a checkpoint that has only vocab.json, a SentencePiece model or tiktoken's ranks. transformers
converts those, in a process of its own because it imports torch. None of the model's own code is run.
"""

import sys
from pathlib import Path
from typing import Any


def convert(model: str, revision: str | None) -> Any:
    import transformers
    from huggingface_hub import hf_hub_download, list_repo_files
    from transformers.convert_slow_tokenizer import TikTokenConverter

    local = Path(model).is_dir()
    names = (
        [file.name for file in Path(model).iterdir()] if local else list_repo_files(model, revision=revision)
    )
    if ranks := next((name for name in names if name.endswith(".tiktoken")), None):
        file = str(Path(model, ranks)) if local else hf_hub_download(model, ranks, revision=revision)
        return TikTokenConverter(file, extra_special_tokens=[]).converted()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            model, revision=revision, trust_remote_code=False
        )
    except ValueError:  # its class is in the model's own code, and its files are in the usual formats
        tokenizer = transformers.TokenizersBackend.from_pretrained(model, revision=revision)
    return tokenizer.backend_tokenizer


if __name__ == "__main__":
    sys.modules["torch"] = None  # type: ignore[assignment]  # transformers then starts far sooner
    converted = convert(sys.argv[1], next(iter(sys.argv[2:]), None))
    if (
        converted.get_vocab_size(with_added_tokens=False) < 16
    ):  # with no files, transformers makes a blank one
        sys.exit("It has no tokenizer files.")
    sys.stdout.buffer.write(converted.to_str().encode())
