"""The encoders' fast paths and remembered trunks, against plain computation."""

from dataclasses import replace

import pytest
import torch
from monai.networks.nets import ViT

from hippofed_model.networks.encoders import ScanEncoder, TextEncoder
from hippofed_model.networks.tokens import vocabulary_of
from hippofed_model.presets import PRESETS
from hippofed_model.weights import Companion, assign_flat, flatten
from tests.checkpoints import write_checkpoint

TEXTS = ["MMSE of 21: impaired", "age 70", "left hippocampal volume of 2900 mm3: reduced", "age 71", "male"]
PRESET = replace(PRESETS["tiny"], vision_layers=3)


def close(ours, theirs, share=1e-4):
    return all((a - b).norm() <= share * b.norm() + 1e-4 for a, b in zip(ours, theirs, strict=True))


def gradients(outputs, parameters):
    loss = sum((output * torch.linspace(-1, 1, output.numel()).view(output.shape)).sum() for output in outputs)
    return torch.autograd.grad(loss, list(parameters), allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize("settings", [{}, {"checkpointing": True}, {"checkpointing": True, "bfloat16": True}])
@pytest.mark.parametrize("texts", [TEXTS, ["a text beyond half a window. " * 10, "age 70"]], ids=["short", "long"])
@pytest.mark.parametrize("architecture", ["bert", "longformer"])
def test_a_pretrained_encoder_reads_as_transformers_does(tmp_path, architecture, texts, settings):
    encoder = TextEncoder(write_checkpoint(tmp_path, architecture), [], **settings).eval()
    stock = TextEncoder(str(tmp_path), []).eval().network
    tokens, real = encoder.tokenise(texts)
    plain = stock(input_ids=tokens, attention_mask=real.long(), output_hidden_states=True)
    plain = [plain.last_hidden_state[real], plain.hidden_states[-2][real]]
    fast = [states[real] for states in encoder.read(texts)[:2]]
    share = 0.05 if "bfloat16" in settings else 1e-4
    assert close(fast, plain, share)
    ours, theirs = gradients(fast, encoder.parameters()), gradients(plain, stock.parameters())
    assert close([torch.cat([g.flatten() for g in ours])], [torch.cat([g.flatten() for g in theirs])], share)
    assert close([states[real] for states in encoder.requires_grad_(False).read(texts)[:2]], plain, share)


@pytest.mark.parametrize("settings", [{}, {"checkpointing": True, "bfloat16": True}])
def test_the_scan_encoder_is_monais_vit(settings):
    encoder, scans = ScanEncoder(PRESET, **settings), torch.randn(2, 32, 32, 32)
    vit = ViT(1, 32, 8, hidden_size=64, mlp_dim=128, num_layers=3, num_heads=2)
    pairs = [(encoder.patches.project, vit.patch_embedding.patch_embeddings), (encoder.norm, vit.norm)]
    for ours, theirs in zip(encoder.blocks, vit.blocks, strict=True):
        pairs += [(ours.to_heads, theirs.attn.qkv), (ours.from_heads, theirs.attn.out_proj)]
        pairs += [(ours.feed_forward, theirs.mlp)]
    twins = [pair for ours, theirs in pairs for pair in zip(ours.parameters(), theirs.parameters(), strict=True)]
    twins.append((encoder.patches.positions, vit.patch_embedding.position_embeddings))
    for ours, theirs in twins:
        theirs.data.copy_(ours.view(theirs.shape))
    (top, layers), found, share = vit(scans[:, None]), encoder(scans), 0.05 if settings else 1e-4
    assert close(found, [top, layers[-2]], share)
    expected = gradients([top, layers[-2]], [theirs for _, theirs in twins])
    assert close(map(torch.flatten, gradients(found, [ours for ours, _ in twins])), map(torch.flatten, expected), share)


def test_padding_changes_no_text_of_the_scratch_encoder():
    encoder = TextEncoder(None, vocabulary_of(TEXTS, []))
    together = encoder.read(TEXTS)
    for row, text in enumerate(TEXTS):
        assert close([together.top[row][together.real[row]]], encoder.read([text]).top)


@pytest.fixture(params=["scan", "text"])
def frozen(request, tmp_path):
    """A frozen encoder, its memory, and a function from rows of five inputs to their trunks."""
    if request.param == "scan":
        encoder, scans = ScanEncoder(PRESET, bfloat16=True), torch.randn(5, 32, 32, 32)
        return encoder.requires_grad_(False), encoder.remembered, lambda rows: list(encoder(scans[rows]).trunk)
    encoder = TextEncoder(write_checkpoint(tmp_path, "bert"), [], bfloat16=True).eval().requires_grad_(False)

    def trunks(rows):
        read = encoder.read([TEXTS[row] for row in rows])
        return [trunk[real] for trunk, real in zip(read.trunk, read.real, strict=True)]

    return encoder, encoder.bert.remembered, trunks


def test_a_trunk_is_the_same_to_the_bit_whatever_was_remembered(frozen):
    _, memory, trunks = frozen
    together, size = trunks([0, 1, 2, 3, 4, 1]), memory.size
    assert size and all(map(torch.equal, trunks([4, 3]), [together[4], together[3]])) and memory.size == size
    memory.limit = size // 3
    for row in (3, 0, 1, 2, 4, 3):
        assert torch.equal(trunks([row])[0], together[row]) and memory.size <= memory.limit


def test_a_remembered_trunk_never_outlives_its_weights(frozen):
    encoder, _, trunks = frozen
    parameters = dict(encoder.named_parameters())
    (first,), companion = trunks([0]), Companion(parameters)
    assign_flat(parameters, 1.5 * flatten(parameters))
    (assigned,) = trunks([0])
    assert not torch.equal(assigned, first)
    with companion.worn():
        assert torch.equal(trunks([0])[0], first)
    assert torch.equal(trunks([0])[0], assigned)

    encoder.requires_grad_(True)
    trunks([0])[0].square().sum().backward()
    torch.optim.AdamW(encoder.parameters(), lr=0.1, fused=True).step()
    encoder.requires_grad_(False)
    assert not torch.equal(trunks([0])[0], assigned)
