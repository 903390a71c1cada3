"""Peak memory and time of `lacuna testbed import` on a stand-in of OLMo-3-7B's shape.

The weights are zeros in sparse files. The mask is a real torch.save file of 29 GB, so the folder
given as the argument needs 40 GB free.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path


def write_release(folder: Path) -> None:
    import pandas as pd
    import torch
    from transformers import AutoModelForCausalLM, Olmo3Config

    from lacuna.modeling.models import load_tokenizer
    from lacuna.testbeds import embedded

    tuned, data = folder / "masked" / "intruction_tuned", folder / "data-masked" / "data"
    config = Olmo3Config(vocab_size=100278, hidden_size=4096, intermediate_size=11008)
    config.save_pretrained(tuned)
    load_tokenizer(embedded()["tiny"] / "model").save_pretrained(tuned)
    with torch.device("meta"):
        weights = dict(AutoModelForCausalLM.from_config(config).named_parameters())

    header, size = {}, 0
    for name, weight in weights.items():
        span = [size, size := size + 2 * weight.numel()]
        header[name] = {"dtype": "BF16", "shape": list(weight.shape), "data_offsets": span}
    text = json.dumps(header).encode()
    with (tuned / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + size)

    # Each tensor is its own storage over one buffer, so that writing needs little memory too.
    largest = max(weight.numel() for weight in weights.values())
    bits = (1 << torch.randint(18, (largest + len(weights),), dtype=torch.int32)) & 63
    mask = {
        name: torch.from_numpy(bits.numpy()[start : start + weight.numel()])
        for start, (name, weight) in enumerate(weights.items())
    }
    torch.save(mask, folder / "masked" / "mask.pt")

    data.mkdir(parents=True)
    for group, side in enumerate(("forget", "retain")):
        row = {"ID": side, "question": "Which?", "answer": "a@example.org", "group_id": group}
        for suffix in ("", "_paraphrased"):
            table = pd.DataFrame([row | {"field": "Email Address"}])
            table.to_parquet(data / f"Email_Address_{side}{suffix}.parquet")


def main() -> None:
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        release = Path(scratch) / "OLMo3-7B"
        writer = get_context("spawn").Process(target=write_release, args=(release,))
        writer.start()
        writer.join()
        print(f"mask.pt: {(release / 'masked' / 'mask.pt').stat().st_size / 1e9:.1f} GB")
        lacuna, started = Path(sys.executable).with_name("lacuna"), time.monotonic()
        command = subprocess.Popen(
            [lacuna, "testbed", "import", release, "--out", f"{scratch}/bed"]
        )
        _, status, usage = os.wait4(command.pid, 0)
        print(f"{time.monotonic() - started:.0f} s, peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB")
        sys.exit(os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    main()
