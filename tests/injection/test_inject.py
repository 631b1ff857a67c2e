import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Laplace, Normal

import bnf
from bnf.errors import InputError, ModelError
from bnf.injection.tensors.pixels.densities import ImagePrior


def create_rows(rows, seed):
    """Ten columns of very different sizes that follow from three latent factors."""
    generator = torch.Generator().manual_seed(seed)
    mixing = torch.randn(3, 10, generator=torch.Generator().manual_seed(99))
    mixed = torch.randn(rows, 3, generator=generator) @ mixing + 0.05 * torch.randn(rows, 10, generator=generator)
    return mixed * torch.logspace(-0.3, 0.3, 10)


def build_mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(10, 48), nn.BatchNorm1d(48), nn.ReLU(inplace=True), nn.Dropout(), nn.Linear(48, 2))


@pytest.fixture(scope="module")
def guard():
    return (
        bnf.inject(build_mlp().eval(), layer="2")
        .fit(create_rows(1500, 0), steps=600, batch_size=64)
        .calibrate(create_rows(400, 1))
    )


@pytest.fixture
def corrupted():
    rows, columns = create_rows(100, 2), torch.arange(100) % 10
    rows[range(100), columns] += 3 * rows.std(0)[columns]
    return rows, columns


def test_the_model_is_left_exactly_as_it_was():
    model = build_mlp().train()
    before = copy.deepcopy(model.state_dict())
    guard = bnf.inject(model, layer=model[2]).fit(create_rows(100, 0), steps=5)
    guard.repair(create_rows(4, 1), objective="raw")
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert all(parameter.grad is None and parameter.requires_grad for parameter in model.parameters())
    assert torch.equal(model.eval()(create_rows(4, 1)), guard(create_rows(4, 1)))


def test_it_rejects_and_locates(guard, corrupted):
    rows, columns = corrupted
    diagnoses = guard.diagnose(rows)
    assert sum(not diagnosis.ok for diagnosis in guard.diagnose(create_rows(400, 3))) <= 40
    assert sum(not diagnosis.ok for diagnosis in diagnoses) >= 90
    assert sum(diagnosis.weakest == (column,) for diagnosis, column in zip(diagnoses, columns, strict=True)) >= 80


def test_repair_raises_itr_within_its_budget_and_leaves_accepted_inputs(guard, corrupted):
    clean, rows = create_rows(100, 2), corrupted[0]
    ascent = guard.repair(rows)
    assert (ascent.repaired - clean).square().mean() < (rows - clean).square().mean() / 3
    assert ascent.itr[-1].median() > ascent.itr[0].median()
    assert ascent.itr[-1].tolist() == pytest.approx(
        [diagnosis.itr for diagnosis in guard.diagnose(ascent.repaired)], abs=1e-3
    )
    assert (guard.repair(rows, budget=0.1).repaired - rows).abs().max() == pytest.approx(0.1, abs=1e-5)
    accepted = torch.tensor([diagnosis.ok for diagnosis in guard.diagnose(clean)])
    assert torch.equal(guard.repair(clean).repaired[accepted], clean[accepted])


def test_save_and_load(guard, corrupted, tmp_path):
    guard.save(tmp_path / "guard.safetensors")
    loaded = bnf.inject(build_mlp().eval(), layer="2").load(tmp_path / "guard.safetensors")
    assert [diagnosis.to_dict() for diagnosis in loaded.diagnose(corrupted[0])] == [
        diagnosis.to_dict() for diagnosis in guard.diagnose(corrupted[0])
    ]
    with pytest.raises(ModelError, match="for the layers"):
        bnf.inject(build_mlp(), layer="0").load(tmp_path / "guard.safetensors")


def test_a_custom_inverse_and_a_data_loader():
    class Linear(nn.Module):
        def __init__(self):
            super().__init__()
            self.back = nn.Linear(48, 10)

        def forward(self, x, features):
            return Laplace(self.back(features), 0.3)

    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(create_rows(300, 0), torch.zeros(300)), 50)
    untrained, trained = (bnf.inject(build_mlp(), "0", inverse=Linear()).fit(loader, steps=steps) for steps in (1, 300))
    assert (
        trained.diagnose(create_rows(1, 5))[0].log_inverse.sum()
        > untrained.diagnose(create_rows(1, 5))[0].log_inverse.sum() + 5
    )


def test_the_image_prior_never_sees_the_pixel_that_it_scores_or_later_ones():
    prior, x = ImagePrior(torch.tensor(1 / 255), 3), torch.rand(1, 3, 7, 7, requires_grad=True)
    for parameter in prior.parameters():
        nn.init.normal_(parameter, std=0.1)
    distribution = prior(x)
    [influence] = torch.autograd.grad((distribution.mean + distribution.scale)[0, :, 3, 3].sum(), x)
    by_pixel = influence[0].abs().sum(0).flatten()
    assert by_pixel[3 * 7 + 3 :].sum() == 0 < by_pixel[3 * 7 + 2]


def test_the_image_prior_is_not_overconfident_under_noise():
    """Its surprisal would otherwise raise the ITR of a noisy image above that of a smooth, clean one."""
    torch.manual_seed(0)
    images = nn.functional.interpolate(torch.rand(100, 3, 4, 4), (16, 16), mode="bicubic")
    guard = bnf.inject(nn.Identity(), "", inverse=lambda x, features: Laplace(features, 0.1)).fit(images, steps=200)
    noise = Normal(0, 0.1)
    diagnoses = guard.diagnose(images + noise.sample(images.shape))
    surprisal = -np.mean([diagnosis.log_prior for diagnosis in diagnoses]) / 3
    assert surprisal == pytest.approx((noise.entropy() - guard.levels[""].resolution.log()).item(), abs=0.8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda guard: bnf.inject(build_mlp(), "hidden"), "Its layers are: 0, 1"),
        (lambda guard: bnf.inject(build_mlp(), "0").diagnose(create_rows(1, 0)), "fit"),
        (lambda guard: guard.diagnose(torch.zeros(2, 7)), "shape"),
        (lambda guard: guard.diagnose(torch.full((1, 10), torch.inf)), "infinite value"),
    ],
)
def test_invalid_use_raises_an_input_error(guard, call, message):
    with pytest.raises(InputError, match=message):
        call(guard)
