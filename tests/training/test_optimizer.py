import copy

import torch

from pointserve.training.optimizer import Optimizer


def run(network, optimizer, steps):
    inputs = torch.linspace(-3, 3, 64 * 32).view(64, 32).square().sin()
    for _ in range(steps):
        optimizer.zero_grad()
        network(inputs).sub(inputs[:, :1]).square().mean().backward()
        optimizer.step()


def test_a_wide_matrix_moves_as_under_pytorchs_muon():
    torch.manual_seed(0)
    ours = torch.nn.Linear(32, 48, bias=False)
    theirs, start = copy.deepcopy(ours), ours.weight.detach().clone()
    optimizer = Optimizer(ours, weight_decay=0.1)
    muon = torch.optim.Muon(theirs.parameters(), momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for slope in torch.randn(3, 48, 32):
        ours.weight.grad, theirs.weight.grad = slope.clone(), slope.clone()
        optimizer.step()
        muon.step()
    assert (ours.weight - theirs.weight).norm() < 0.05 * (theirs.weight - start).norm()


def test_a_restored_optimizer_takes_the_same_steps():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Linear(32, 1))
    optimizer = Optimizer(network, 0.1)
    run(network, optimizer, 2)
    twin = copy.deepcopy(network)
    restored = Optimizer(twin, 0.1)
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    run(network, optimizer, 2)
    run(twin, restored, 2)
    torch.testing.assert_close(twin.state_dict(), network.state_dict(), rtol=0, atol=0)
