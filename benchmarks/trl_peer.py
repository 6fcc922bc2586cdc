"""TRL on the work of `decoder_work`, at the fastest settings that we know of on a CPU.

They are bfloat16 weights and adapters without autocast, no checkpointing, micro-batches of two, a static cache, and an
allocator that keeps freed memory. At its defaults it is two to three times slower. It is no dependency of hippofed.
"""

import json
import random
import sys
import tempfile
import time
from functools import partial

import torch
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, LogitsProcessorList, TrainerCallback
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from benchmarks import decoder_work as work

MICRO_BATCH = 2


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.steps, self.tokens = [], 0

    def on_step_begin(self, *_, **__) -> None:
        self.began = time.perf_counter()

    def on_step_end(self, *_, **__) -> None:
        self.steps.append(work.measured(self.began, self.tokens))


def grpo(model, tokeniser, clock: Clock, settings: dict) -> GRPOTrainer:
    def end_on_time(tokens_BT: torch.Tensor, logits_BV: torch.Tensor) -> torch.Tensor:
        due_B = torch.tensor(work.lengths(len(clock.steps))) == tokens_BT.shape[1] - work.PROMPT + 1
        logits_BV[:, tokeniser.eos_token_id] = torch.where(due_B, 1e4, -torch.inf)
        return logits_BV

    def reward(completion_ids: list[list[int]], **_) -> list[float]:
        clock.tokens = sum(map(len, completion_ids))
        return [random.random() for _ in completion_ids]

    model.generate = partial(model.generate, logits_processor=LogitsProcessorList([end_on_time]))
    steps = work.VARIED_STEPS + work.FIXED_STEPS
    config = GRPOConfig(
        max_steps=steps,
        num_generations=work.GROUP,
        max_completion_length=work.COMPLETION,
        beta=work.KL,
        cache_implementation="static",
        **settings,
    )
    prompts = Dataset.from_dict({"prompt": [work.text(work.PROMPT, seed) for seed in range(steps * work.PROMPTS)]})
    return GRPOTrainer(model, reward, config, prompts, processing_class=tokeniser, callbacks=[clock])


def sft(model, tokeniser, clock: Clock, settings: dict) -> SFTTrainer:
    seeds = range(work.SFT_STEPS * work.SFT_BATCH)
    rows = [{"prompt": work.text(work.PROMPT, s), "completion": work.text(work.COMPLETION - 1, s)} for s in seeds]
    config = SFTConfig(max_steps=work.SFT_STEPS, **settings)
    trainer = SFTTrainer(model, config, None, Dataset.from_list(rows), processing_class=tokeniser, callbacks=[clock])
    batch = trainer.data_collator([trainer.train_dataset[row] for row in range(work.SFT_BATCH)])
    clock.tokens = int((batch["labels"] != -100).sum())
    return trainer


def main() -> None:
    base = AutoModelForCausalLM.from_pretrained(work.MODEL, dtype=torch.bfloat16)
    adapters = LoraConfig(r=work.RANK, lora_alpha=2 * work.RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    model, clock = get_peft_model(base, adapters, autocast_adapter_dtype=False), Clock()
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "output_dir": folder,
            "per_device_train_batch_size": MICRO_BATCH,
            "gradient_accumulation_steps": work.SFT_BATCH // MICRO_BATCH,
            "learning_rate": work.LEARNING_RATE,
            "use_cpu": True,
            "bf16": False,
            "gradient_checkpointing": False,
            "report_to": "none",
            "save_strategy": "no",
            "disable_tqdm": True,
        }
        {"grpo": grpo, "sft": sft}[sys.argv[1]](
            model, AutoTokenizer.from_pretrained(work.MODEL), clock, settings
        ).train()
    assert not base.is_gradient_checkpointing and {p.dtype for p in model.parameters()} == {torch.bfloat16}
    print(json.dumps(clock.steps))


if __name__ == "__main__":
    main()
