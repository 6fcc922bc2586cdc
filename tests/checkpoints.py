"""Small random checkpoints of real architectures, saved as a download would be."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

SPECIAL = ["<s>", "<pad>", "</s>"]
SIZES = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 6}
LLAMA_3_2 = {
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "max_position_embeddings": 131072,
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 5e5,
        "factor": 32.0,
        "high_freq_factor": 4.0,
        "low_freq_factor": 1.0,
        "original_max_position_embeddings": 8192,
    },
}
ARCHITECTURES = {
    "llama": ("LlamaForCausalLM", SIZES | LLAMA_3_2),
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 48, "n_layer": 2, "n_head": 3, "n_positions": 2048}),
    "longformer": ("LongformerForMaskedLM", SIZES | {"attention_window": 128, "max_position_embeddings": 4098}),
    "bert": ("BertModel", SIZES),
}


def write_checkpoint(folder, architecture):
    pieces = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokeniser = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    tokeniser.pre_tokenizer, tokeniser.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokeniser.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    special = dict(zip(("bos_token", "pad_token", "eos_token"), SPECIAL, strict=True))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokeniser, **special).save_pretrained(folder)

    name, settings = ARCHITECTURES[architecture]
    kind = getattr(transformers, name)
    numbers = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    model = kind(kind.config_class(vocab_size=len(pieces), initializer_range=0.1, **numbers, **settings))
    model.to(torch.bfloat16 if architecture == "llama" else torch.float32).save_pretrained(folder)
    return str(folder)
