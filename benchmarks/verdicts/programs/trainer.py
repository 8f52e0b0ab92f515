"""Fine-tunes a small GPT-2 with Hugging Face's Trainer, on random tokens."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

config = GPT2Config(vocab_size=2000, n_positions=64, n_embd=128, n_layer=2, n_head=4)
rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(2000, (640, 64))]
arguments = TrainingArguments(
    "out",
    max_steps=40,
    per_device_train_batch_size=8,
    eval_strategy="steps",
    eval_steps=1000,
    save_strategy="no",
    report_to=[],
    use_cpu=True,
)
Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows, eval_dataset=rows[:120]).train()
