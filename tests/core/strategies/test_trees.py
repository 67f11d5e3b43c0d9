"""The rules by which trees grow, on simulated agents."""

from collections import Counter
from random import Random
from statistics import fmean

import pytest

from redraft_core.strategies.trees import Adaptive, Greedy, Node, percentiles


def grown(tree, rank_of, rounds, seed):
    """`rank_of` gets the parent's rank, and dice."""
    dice, nodes = Random(seed), []
    for number in range(1, rounds + 1):
        parent = tree.parent(nodes, number, dice)
        nodes.append(Node(parent, rank_of(parent and nodes[parent - 1].rank, dice)))
    return nodes


def choices(tree, nodes):
    return Counter(tree.parent(nodes, len(nodes) + 1, Random(seed)) for seed in range(1000))


def test_greedy_repairs_a_failed_leaf_half_the_time_and_else_improves_the_best():
    nodes = [Node(None, None), Node(None, 5), Node(None, None), Node(1, 7), Node(2, 7)]
    chosen = choices(Greedy(3), nodes)
    assert chosen.keys() == {3, 4}
    assert 450 < chosen[3] < 550


def test_greedy_drafts_again_while_nothing_is_valid_and_gives_up_on_a_repair():
    failures = [Node(number or None, None) for number in range(5)]
    assert choices(Greedy(1), failures[:4]).keys() == {None, 4}
    assert choices(Greedy(1), failures).keys() == {None}


@pytest.mark.parametrize("seed", range(20))
def test_greedy_never_returns_to_a_round_whose_files_it_let_go(seed):
    tree = Greedy(3)
    nodes = grown(
        tree, lambda _, dice: dice.choice([None, None, 1, 2, dice.random() * 3]), 30, seed
    )
    for ended in range(len(nodes)):
        assert not Greedy(3).dead_ends(nodes[:ended]) & {node.parent for node in nodes[ended:]}
    assert len(tree.dead_ends(nodes)) > 15


def test_adaptive_learns_whether_to_widen_or_to_deepen():
    def share_of_drafts(rank_of):
        trees = [grown(Adaptive(), rank_of, 32, seed) for seed in range(30)]
        return fmean(node.parent is None for nodes in trees for node in nodes[16:])

    assert share_of_drafts(lambda before, dice: (before or 0) + dice.random()) < 0.25
    assert share_of_drafts(lambda before, dice: (before or 9) - dice.random()) > 0.75


def test_adaptive_reads_only_the_order_of_ranks():
    assert percentiles([None, -1e308, 0.001, 0.001, 5e9]) == [0, 0.3, 0.6, 0.6, 0.9]
