#!/usr/bin/env python3
"""Checks the Llama example against transformers, on 1, 2 and 3 ranks.

    tools/bazel build //examples/llama
    python3 examples/llama/check_with_transformers.py [MODEL]

It needs `pip install torch transformers`. MODEL is a Hugging Face directory,
such as SmolLM2-135M's; the default is the example's tiny model. The example
must give the same next tokens, and from_pretrained must find the original
weights in what it saves, both in one file and in several.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers

ROOT = Path(__file__).resolve().parents[2]
TOKENS = 8


def require(condition: bool, failure: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {failure}")


def run_example(*arguments: str | Path) -> list[int]:
    """Returns the tokens that the example adds."""
    program = ROOT / "bazel-bin/examples/llama/llama"
    require(program.exists(), "first run: tools/bazel build //examples/llama")
    command = [program, f"--tokens={TOKENS}", *arguments]
    result = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, timeout=3600
    )
    require(result.returncode == 0, "the example failed")
    tokens = re.findall(r"next tokens: (.*)", result.stdout)[0]
    return [int(token) for token in tokens.split(",")]


def open_model(path: Path) -> transformers.PreTrainedModel:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        path,
        dtype=torch.float32,
        local_files_only=True,
        output_loading_info=True,
    )
    require(
        not report["missing_keys"], f"{path} lacks {report['missing_keys']}"
    )
    return model


def continue_prompt(
    model: transformers.PreTrainedModel, prompt: list[int]
) -> list[int]:
    tokens = list(prompt)
    with torch.no_grad():
        for _ in range(TOKENS):
            tokens.append(
                int(model(torch.tensor([tokens])).logits[0, -1].argmax())
            )
    return tokens[len(prompt) :]


def is_tied(model: transformers.PreTrainedModel) -> bool:
    return (
        model.get_input_embeddings().weight
        is model.get_output_embeddings().weight
    )


def check(path: Path, prompt: list[int], scratch: Path) -> None:
    model = open_model(path)
    expected = continue_prompt(model, prompt)
    print(f"transformers: {expected}")
    for ranks in (1, 2, 3):
        saved = scratch / f"saved-by-{ranks}"
        tokens = run_example(
            f"--ranks={ranks}",
            f"--prompt={','.join(map(str, prompt))}",
            f"--save={saved}",
            f"--max_file_bytes={8 * model.num_parameters() // ranks**2}",
            path,
        )
        require(tokens == expected, f"{ranks} ranks give {tokens}")
        reopened = open_model(saved)
        weights = reopened.state_dict()
        for name, weight in model.state_dict().items():
            require(torch.equal(weight, weights[name]), f"{name} has changed")
        require(
            is_tied(reopened) == is_tied(model), "the head's tie has changed"
        )
        files = len(list(saved.glob("*.safetensors")))
        print(
            f"--ranks={ranks}: the same tokens, and weights in {files} file(s)"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("--text", default="The capital of France is")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        if arguments.model is None:
            run_example(f"--save={scratch / 'tiny'}")
            check(scratch / "tiny", [1, 2, 3], scratch)
        else:
            path = arguments.model.resolve()
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                path, local_files_only=True
            )
            check(path, tokenizer(arguments.text).input_ids, scratch)


if __name__ == "__main__":
    main()
