"""Slips in a method of one's own are refused by name, before they cost a run."""

import functools

import lightning
import pytest
import torch
from torch import nn

from ssl_lightning import FixMatch, PseudoLabels, SSLModule, UsageError
from ssl_lightning.datamodules import TensorDataModule

ROWS = 8
ONES = torch.ones(ROWS)


def train(base=FixMatch, **body):
    inputs = torch.randn(60, 6, generator=torch.Generator().manual_seed(0))
    data = TensorDataModule(
        inputs[:20], torch.arange(20) % 2, unlabeled=inputs[20:], unlabeled_batch=ROWS
    )
    model = type("Mine", (base,), body)(encoder=nn.Linear(6, 4))
    trainer = lightning.Trainer(
        max_steps=2, logger=False, enable_checkpointing=False, enable_progress_bar=False
    )
    trainer.fit(model, data)


@pytest.mark.parametrize(
    ("views", "message"),
    [("strong", "tuple"), (("strong", "teacher"), "weight average"), ((), "'strong'")],
)
def test_gradient_views_that_cannot_be_meant_are_refused(views, message):
    with pytest.raises(UsageError, match=f"Mine.gradient_views.*{message}"):
        train(gradient_views=views)


def test_an_override_counts_even_under_the_name_of_the_hook_that_it_wraps():
    @functools.wraps(SSLModule.regularise)
    def regularise(self, step, pseudo):
        return step["strong2"].logits.square().mean()

    with pytest.raises(UsageError, match="the pool would not be used"):
        train(SSLModule, gradient_views=(), regularise=regularise)


def test_a_regulariser_runs_without_gradient_views():
    calls = []

    def regularise(self, step, pseudo):
        calls.append(pseudo)
        return step["strong2"].logits.square().mean()

    train(gradient_views=(), regularise=regularise, unlabeled_loss=lambda *_: torch.zeros(()))
    assert len(calls) == 2


@pytest.mark.parametrize(
    ("proposal", "message"),
    [
        (lambda weak: (weak.probs, ONES), "PseudoLabels"),
        (lambda weak: PseudoLabels(weak.probs, 1.0), "weight"),
        (lambda weak: PseudoLabels(weak.probs, ONES[:, None]), "weight"),
        (lambda weak: PseudoLabels(weak.probs[:3], ONES[:3]), "weight"),
        (lambda weak: PseudoLabels(*weak.probs.max(dim=1)), "class ids"),
        (lambda weak: PseudoLabels(weak.probs.argmax(dim=1, keepdim=True), ONES), "class ids"),
        (lambda weak: PseudoLabels(weak.probs.round().long(), ONES), "class ids"),
        (lambda weak: PseudoLabels(-ONES.long(), 0 * ONES), "weight 0"),
        (lambda weak: PseudoLabels(weak.probs.log(), ONES), "softmax"),
    ],
)
def test_a_malformed_proposal_is_refused(proposal, message):
    with pytest.raises(UsageError, match=f"Mine.propose.*{message}"):
        train(propose=lambda self, step: proposal(step["weak"]))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda logits: None, "scalar"),
        (lambda logits: logits.square().sum(dim=1), "scalar"),
        (lambda logits: logits.square().mean().item(), "without a gradient"),
    ],
)
def test_a_malformed_loss_is_refused(loss, message):
    with pytest.raises(UsageError, match=f"Mine.regularise.*{message}"):
        train(regularise=lambda self, step, pseudo: loss(step["strong"].logits))


@pytest.mark.parametrize(
    ("written", "meant"), [("regularize", "regularise"), ("unlabelled_loss", "unlabeled_loss")]
)
def test_a_hook_in_another_spelling_is_refused(written, meant):
    with pytest.raises(UsageError, match=f"Mine.{written}.*{meant}"):
        train(**{written: lambda self, step, pseudo: step["strong"].logits.mean()})


def test_a_method_without_propose_is_told_so():
    with pytest.raises(UsageError, match=r"Mine.*propose"):
        train(SSLModule)


def test_a_view_that_is_not_returned_is_named():
    with pytest.raises(UsageError, match=r"make_view.*super"):
        train(make_view=lambda self, name, batch: None)


def test_a_layer_made_after_the_optimiser_is_refused():
    def on_fit_start(self):
        FixMatch.on_fit_start(self)
        self.projection = nn.Linear(4, 2)

    with pytest.raises(UsageError, match=r"projection.*build_state"):
        train(on_fit_start=on_fit_start)
