"""How one PabLO differs from the paper, in sentences for the summary and the report."""

from typing import TYPE_CHECKING

from torch import nn

from ssl_lightning.selection.thresholds import AUTHORS_C1

if TYPE_CHECKING:
    from ssl_lightning.callbacks.pablo import PabLO


def departures(plugin: "PabLO") -> list[str]:
    """A sentence for each difference, and last how to get the paper's form."""
    found = [*_label_departures(plugin), *_ranking_departures(plugin), *_rule_departures(plugin)]
    if found:
        found.append(
            "For the paper's form, set confidence to paper and reuse_labels to false, "
            "and leave classwise, c1 and min_coverage unset."
        )
    return found


def _label_departures(plugin: "PabLO") -> list[str]:
    reuse = "The model trains on the cal and th labels too, which the paper keeps from it"
    if plugin.cross_fits:
        teacher = "cross-fitted heads, not from the model"
        return [f"{reuse}.", f"Pseudo-labels and their error come from {teacher}."]
    if plugin.reuses:
        return [
            f"{reuse}; after {plugin.reuse_after:.0%} of the steps each class keeps its share of "
            "the pool and no error is measured.",
            "Pseudo-labels come from the averaged model, not from the one in training.",
        ]
    return []


def _ranking_departures(plugin: "PabLO") -> list[str]:
    if isinstance(plugin.confidence, nn.Module):
        name = type(plugin.confidence).__name__
        return [f"The confidence function is your {name}, fitted by cross-entropy."]
    if not plugin.fits_g:
        lacking = "the paper's learned confidence function"
        return [f"Rows are ranked by the softmax, without {lacking}."]
    if plugin.confidence == "corrected":
        ours = "a linear correction of the softmax"
        return [f"The confidence function is {ours}, not the paper's network."]
    return []


def _rule_departures(plugin: "PabLO") -> list[str]:
    found = []
    if plugin.reuses:
        found.append(
            "A threshold must also meet max_error on a logistic curve fitted to the errors."
        )
    if not plugin.is_classwise:
        found.append(
            "All classes share one threshold, where the paper has one for each except on CIFAR-100."
        )
    if plugin.c1 != AUTHORS_C1:
        found.append(
            f"The safety factor c1 is {plugin.c1:g}, where the paper's authors use {AUTHORS_C1}."
        )
    if plugin.floor:
        found.append(
            f"Each class accepts at least {plugin.floor:.0%} of its rows times the accuracy on "
            "th, even where their error is above max_error."
        )
    return found
