"""Train a LoRA adapter on the assistant's turns of some chats, with TRL.

    python examples/train_lora.py BASE CHATS.jsonl OUT

It stands for your own training script, and knows nothing of Lacuna Sweep. The chats may hold tool
calls, so the script brings a chat template that writes those and marks the assistant's turns.
"""

import argparse
import os
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"

import torch
from datasets import load_dataset
from peft import LoraConfig
from transformers import AutoTokenizer
from trl import SFTConfig, SFTTrainer

TEMPLATE = (
    "{% if tools %}{{ bos_token or '' }}system\n"
    "Tools: {{ tools | map(attribute='function.name') | join(', ') }}{{ eos_token }}{% endif %}"
    "{% for turn in messages %}{{ bos_token or '' }}{{ turn.role }}{{ '\n' }}"
    "{% if turn.role == 'assistant' %}{% generation %}{{ turn.content or '' }}"
    "{% for call in turn.tool_calls or [] %}"
    "{{ call.function.name }} {{ call.function.arguments | tojson }}"
    "{% endfor %}{{ eos_token }}{% endgeneration %}"
    "{% else %}{{ turn.content }}{{ eos_token }}{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}{{ bos_token or '' }}assistant{{ '\n' }}{% endif %}"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("base", "chats", "out"):
        parser.add_argument(name)
    parser.add_argument("--lr", type=float, default=2e-3)
    parser.add_argument("--epochs", type=float, default=20)
    parser.add_argument("--rank", type=int, default=16)
    args = parser.parse_args()
    if Path(args.base).is_dir():  # the adapter names its base, and must find it from any folder
        args.base = str(Path(args.base).resolve())

    tokenizer = AutoTokenizer.from_pretrained(args.base)
    tokenizer.chat_template = TEMPLATE
    config = SFTConfig(
        args.out,
        model_init_kwargs={"dtype": torch.float32},
        assistant_only_loss=True,
        learning_rate=args.lr,
        num_train_epochs=args.epochs,
        per_device_train_batch_size=4,
        bf16=torch.cuda.is_available(),
        activation_checkpointing=False,
        save_strategy="no",
        logging_steps=40,
        disable_tqdm=True,
        report_to="none",
    )
    torch.manual_seed(config.seed)
    trainer = SFTTrainer(
        args.base,
        config,
        train_dataset=load_dataset("json", data_files=args.chats, split="train"),
        processing_class=tokenizer,
        peft_config=LoraConfig(r=args.rank, lora_alpha=args.rank, target_modules="all-linear"),
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
