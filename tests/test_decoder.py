"""The decoder's fast paths, against transformers and PEFT."""

import numpy as np
import pytest
import torch
from torch import nn

from hippofed_model.networks import kernels
from hippofed_model.networks.decoder import Decoder, Prompts
from hippofed_model.networks.tokens import vocabulary_of
from hippofed_model.weights import Companion
from tests.checkpoints import write_checkpoint

WORDS = vocabulary_of(["the scan shows no atrophy"], [])
PROMPTS = (150, 1, 97)


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    return {"scratch": None} | {k: write_checkpoint(tmp_path_factory.mktemp(k), k) for k in ("llama", "gpt2")}


def build(name, **settings):
    torch.manual_seed(0)
    decoder = Decoder(name, WORDS, 4, **{"bfloat16": False, **settings}).eval()
    for label, parameter in decoder.named_parameters():
        parameter.requires_grad_("lora_" in label or not name)
        if "lora_" in label:
            nn.init.normal_(parameter, std=0.05, generator=torch.Generator().manual_seed(len(label)))
    return decoder


def batch(decoder, copies=2):
    random = torch.Generator().manual_seed(1)
    rows = [(0.1 * torch.randn(n, decoder.width, generator=random)).requires_grad_() for n in PROMPTS]
    allowed = (decoder.forbidden_V == 0).nonzero()[:, 0]
    lengths = (40, 1, 130, 7, 64, 33)[: copies * len(rows)]
    return rows, [allowed[torch.randint(len(allowed), (n,), generator=random)].tolist() for n in lengths]


def one_at_a_time(decoder, network, rows, completions):
    """Each sequence alone through the stock model, without padding, sharing or a cache."""
    scores = []
    for index, tokens in enumerate(map(torch.tensor, completions)):
        prompt = rows[index * len(rows) // len(completions)]
        embedded = torch.cat([prompt, network.get_input_embeddings()(tokens[:-1])])
        logits = network(inputs_embeds=embedded[None]).logits[0, len(prompt) - 1 :] + decoder.forbidden_V
        scores.append(logits.log_softmax(-1)[range(len(tokens)), tokens])
    return nn.utils.rnn.pad_sequence(scores, batch_first=True)


def gradients(scores, rows, network):
    weights = torch.randn(scores.shape, generator=torch.Generator().manual_seed(2))
    trained = [parameter for _, parameter in sorted(network.named_parameters()) if parameter.requires_grad]
    return torch.autograd.grad((weights * scores).sum(), [*rows, *trained])


@pytest.mark.parametrize("copies,checkpointing", [(1, False), (2, False), (2, True)])
@pytest.mark.parametrize("kind", ["scratch", "llama", "gpt2"])
def test_scores_and_gradients_are_the_stock_models(names, kind, copies, checkpointing):
    decoder = build(names[kind], checkpointing=checkpointing)
    assert (decoder.llama is None) == (kind == "gpt2")
    stock = build(names[kind]).as_peft().requires_grad_(True) if kind == "scratch" else build(names[kind]).as_peft()
    rows, completions = batch(decoder, copies)
    fast, real = decoder.log_probabilities(Prompts.of(rows), completions)
    plain = one_at_a_time(decoder, stock, rows, completions)
    assert real.sum(1).tolist() == [len(tokens) for tokens in completions]
    torch.testing.assert_close(fast, plain, atol=1e-4, rtol=1e-4)
    for ours, theirs in zip(gradients(fast, rows, decoder.network), gradients(plain, rows, stock), strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
@pytest.mark.parametrize("in_hardware", [True, False])
def test_bfloat16_stays_near_float32_and_is_not_emulated(names, kind, in_hardware, monkeypatch):
    monkeypatch.setattr("hippofed_model.networks.decoder.has_bfloat16", lambda device: in_hardware)
    decoder, stock = build(names[kind], bfloat16=True), build(names[kind]).as_peft()
    rows, completions = batch(decoder)
    fast, _ = decoder.log_probabilities(Prompts.of(rows), completions)
    plain = one_at_a_time(decoder, stock, rows, completions)
    assert (decoder.network.get_input_embeddings().weight.dtype == torch.bfloat16) == in_hardware
    assert {p.dtype for name, p in decoder.named_parameters() if "lora_" in name} == {torch.float32}
    assert (fast - plain).abs().max() < 0.08
    for ours, theirs in zip(gradients(fast, rows, decoder.network), gradients(plain, rows, stock), strict=True):
        assert (ours - theirs).norm() < 0.08 * theirs.norm()

    written = decoder.generate(Prompts.of(rows), limit=12)
    best = one_at_a_time(decoder, stock, rows, build(names[kind]).generate(Prompts.of(rows), limit=1))
    assert (one_at_a_time(decoder, stock, rows, written)[:, :1] - best).abs().max() < 0.08


@pytest.mark.parametrize("kind", ["scratch", "llama", "gpt2"])
@torch.no_grad()
def test_each_sampled_token_is_the_stock_models_choice(names, kind):
    decoder, limit = build(names[kind]), 30
    decoder.forbidden_V[decoder.tokeniser.end] = np.log(len(decoder.forbidden_V) / 15)  # sequences end at all times
    stock, (rows, _) = decoder.as_peft(), batch(decoder)
    written = decoder.generate(Prompts.of(rows), [np.random.default_rng(n) for n in range(3)], 4, limit)
    assert len({len(tokens) for tokens in written}) > 5
    draws = np.concatenate([np.random.default_rng(n).random((4, limit), dtype=np.float32) for n in range(3)])
    for index, tokens in enumerate(written):
        assert decoder.tokeniser.end not in tokens[:-1] and (
            len(tokens) == limit or tokens[-1] == decoder.tokeniser.end
        )
        embedded = torch.cat([rows[index // 4], decoder.embed(torch.tensor(tokens))[:-1]])
        logits = stock(inputs_embeds=embedded[None]).logits[0, -len(tokens) :] + decoder.forbidden_V
        above = logits.softmax(-1).cumsum(-1) < torch.from_numpy(1 - draws[index, : len(tokens), None])
        assert above.sum(1).tolist() == tokens


@pytest.mark.parametrize("kind", ["scratch", "llama"])
def test_a_companion_changes_scores_and_text_and_a_frozen_factor_gets_no_gradient(names, kind):
    decoder = build(names[kind])
    rows, completions = batch(decoder)
    adapters = {name: parameter for name, parameter in decoder.named_parameters() if "lora_" in name}

    def behaviour():
        scores, _ = decoder.log_probabilities(Prompts.of(rows), completions)
        return scores.tolist(), decoder.generate(Prompts.of(rows), limit=8)

    before, companion = behaviour(), Companion(adapters)
    for name, parameter in adapters.items():
        parameter.requires_grad_("lora_B" in name).data.mul_(3)
    after = behaviour()
    with companion.worn():
        assert behaviour() == before
    assert behaviour() == after and after[0] != before[0] and after[1] != before[1]
    decoder.log_probabilities(Prompts.of(rows), completions)[0].sum().backward()
    assert all((parameter.grad is None) == ("lora_A" in name) for name, parameter in adapters.items())


@pytest.mark.parametrize(
    "ours,stock,settings,shape",
    [
        (kernels.Linear, nn.Linear, (128, 384), (3, 211, 128)),
        (kernels.Conv3d, nn.Conv3d, (4, 6, 3, 1, 1), (1, 4, 8, 5, 6)),
        (kernels.Conv3d, nn.Conv3d, (4, 6, 2, 2), (1, 4, 8, 4, 6)),
    ],
)
def test_kernels_give_the_stock_results(ours, stock, settings, shape):
    results = []
    for kind in (ours, stock):
        torch.manual_seed(0)
        layer, inputs = kind(*settings), torch.randn(shape, requires_grad=True)
        outputs = layer(inputs)
        results.append([outputs, *torch.autograd.grad(outputs.square().sum(), [inputs, *layer.parameters()])])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)
