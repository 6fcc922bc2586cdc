"""Each fast computation against a slow, obvious one."""

import math

import numpy as np
import pytest
import torch

from hippofed_model.networks.decoder import Decoder, Prompts
from hippofed_model.networks.grounding import link_loss, mask_loss
from hippofed_model.recipes.emad.pt import contrastive_loss
from hippofed_model.recipes.emad.recipe import EmadRecipe
from hippofed_model.recipes.policy_gradient import Step, group_advantages, policy_loss, step_advantages
from hippofed_model.visit import Visit
from hippofed_model.weights import Companion
from tests.helpers import invented_visits, statistics_of

ANSWERS = ["CN", "MCI", "Dementia"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_link_loss_is_equations_1_and_2():
    similarity, linked = torch.rand(1, 4, 5) * 2 - 1, torch.rand(1, 4, 5) < 0.4
    real = torch.ones_like(linked)
    real[:, 3], real[:, :, 4] = False, False
    linked &= real

    def one_way(rows, links):
        anchors = []
        for row, link in zip(rows.tolist(), links.tolist(), strict=True):
            kappa = [math.exp(value / 0.07) for value in row]
            negatives = sum(k for k, positive in zip(kappa, link, strict=True) if not positive)
            terms = [-math.log(k / (k + negatives)) for k, positive in zip(kappa, link, strict=True) if positive]
            anchors += [np.mean(terms)] if terms else []
        return np.mean(anchors)

    rows, links = similarity[0, :3, :4], linked[0, :3, :4]
    assert float(link_loss(similarity, linked, real)) == pytest.approx(
        one_way(rows, links) + one_way(rows.T, links.T), rel=1e-4
    )


def test_mask_loss_is_dice_plus_cross_entropy():
    logits, truth = torch.randn(2, 4, 4, 4), (torch.rand(2, 4, 4, 4) < 0.3).float()
    for loss, p, t in zip(mask_loss(logits, truth), logits.sigmoid(), truth, strict=True):
        dice = (2 * (p * t).sum() + 1) / (p.sum() + t.sum() + 1)
        assert float(loss) == pytest.approx(float(1 - dice - (t * p.log() + (1 - t) * (1 - p).log()).mean()), rel=1e-5)


def test_contrastive_loss_mixes_true_and_momentum_targets():
    live, momentum, others = (torch.nn.functional.normalize(torch.randn(n, 8), dim=1) for n in (3, 3, 7))
    for row, loss in enumerate(contrastive_loss(live, momentum, others)):
        log_p, soft = (others @ live[row] / 0.07).log_softmax(0), (others @ momentum[row] / 0.07).softmax(0)
        assert float(loss) == pytest.approx(float(-0.6 * log_p[row] - 0.4 * soft @ log_p), rel=1e-4)


def test_each_token_has_its_own_steps_standard_score():
    steps = [[Step(2, True), Step(3, False)], [], [Step(1, True), Step(4, True)]]
    right, wrong = (np.array([1, 0]) - 0.75) / np.std([1, 0, 1, 1])
    expected = [[right, right, wrong, 0], [0] * 4, [right] * 4]
    assert step_advantages(steps, 4).numpy() == pytest.approx(np.array(expected), abs=1e-3)
    assert not step_advantages([[Step(2, True)], [Step(1, True)]], 2).any()


def test_policy_loss_is_equation_15():
    current, sampled, reference = (-torch.rand(8, 5) for _ in range(3))
    lengths, rewards = [5, 3, 1, 4, 2, 5, 5, 3], torch.rand(2, 4)
    real = torch.arange(5) < torch.tensor(lengths)[:, None]
    expected = [0.0, 0.0]
    for n, length in enumerate(lengths):
        group = rewards[n // 4].numpy()
        advantage = (group[n % 4] - group.mean()) / group.std(ddof=1)
        for t in range(length):
            ratio, back = math.exp(current[n, t] - sampled[n, t]), math.exp(reference[n, t] - current[n, t])
            gain = min(ratio * advantage, min(max(ratio, 0.8), 1.2) * advantage)
            expected[n // 4] += (0.1 * (back - math.log(back) - 1) - gain) / length / 4
    found = policy_loss(current, sampled, reference, real, group_advantages(rewards)[..., None], clip=0.2, kl=0.1)
    assert found.tolist() == pytest.approx(expected, abs=1e-3)


@pytest.fixture
def decoder():
    return Decoder(None, EmadRecipe.vocabulary(), 8).eval().requires_grad_(False)


def test_padding_changes_no_log_probability(decoder):
    rows, completions = [torch.randn(n, decoder.width) * 0.05 for n in (3, 9)], [[300, 301, 302, 0], [305, 0]]
    together, _ = decoder.log_probabilities(Prompts.of(rows), completions)
    for row, tokens, found in zip(rows, completions, together, strict=True):
        logits = decoder.network(inputs_embeds=torch.cat([row, decoder.embed(torch.tensor(tokens))])[None]).logits[0]
        alone = (logits + decoder.forbidden_V).log_softmax(-1)[len(row) - 1 : -1]
        assert torch.allclose(found[: len(tokens)], alone[range(len(tokens)), tokens], atol=1e-4)


def test_cached_sampling_matches_sampling_from_scratch_and_writes_no_digit(decoder):
    decoder.forbidden_V[0] = 3.5  # ends sequences at different, early steps
    rows = [torch.randn(n, decoder.width) * 0.05 for n in (3, 9)]
    completions = decoder.generate(Prompts.of(rows), [np.random.default_rng(seed) for seed in (1, 2)], copies=3)
    assert len(set(map(len, completions))) > 2
    for n, tokens in enumerate(completions):
        draws = np.random.default_rng(1 + n // 3).random((3, 400), dtype=np.float32)[n % 3]
        embedded = torch.cat([rows[n // 3], decoder.embed(torch.tensor(tokens))])
        logits = decoder.network(inputs_embeds=embedded[None]).logits[0, len(rows[n // 3]) - 1 : -1]
        cumulative = (logits + decoder.forbidden_V).softmax(-1).cumsum(-1)
        assert tokens == [int((row < 1 - draw).sum()) for row, draw in zip(cumulative, draws, strict=False)]
    assert decoder.forbidden_V[decoder.tokeniser.encode("1 234567890")].max() < -1e8


def test_a_companion_is_worn_and_taken_off():
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.weight.data.fill_(1)
    companion = Companion(dict(layer.named_parameters()))
    layer.weight.data.fill_(3)
    companion.follow(momentum=0.75)
    with companion.worn():
        assert layer.weight.item() == 1.5
    assert layer.weight.item() == 3


def test_summed_statistics_equal_pooled_ones_and_weigh_each_person_once():
    visits = invented_visits()
    sites = [[[visit] * (site + 1) for visit in visits[site::3]] for site in range(3)]
    scores = [visit.values["mmse"] for visit in visits]
    assert statistics_of(visits, sites).scales["mmse"] == pytest.approx((np.mean(scores), np.std(scores), 60))


@pytest.mark.parametrize(
    ("labels", "answers"),
    [
        (["CN", "Impaired", "MCI"], ["CN", "Impaired"]),
        (["CN", "Dementia"], ["CN", "Dementia"]),
        ([*ANSWERS, "Impaired"], ANSWERS),
        (["CN"], []),
        ([None], []),
    ],
)
def test_the_model_answers_only_what_the_labels_teach(labels, answers):
    visits = [Visit(str(n), diagnosis=labels[n % len(labels)], values={"age": float(n)}) for n in range(12)]
    assert statistics_of(visits).answers == answers
