"""A user's own `Modality`, written as in release 0.3.0 without type arguments, and training on a `TrainingSet`."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import bnf
from bnf.errors import InputError, ModelError
from bnf.injection import Ascent, Injected, Modality, RoundTrip, TrainingSet
from bnf.runtime.training import TrainingResult


class MeanLevel(nn.Module):
    def __init__(self, mean=0.0):
        super().__init__()
        self.register_buffer("mean", torch.tensor(float(mean)))


class Scalars(Modality):
    """Lists of numbers, whose ITR falls with their distance from the training mean."""

    name = "scalars"
    reduction = "inf"

    def examples(self, data):
        return list(map(float, data))

    def batches(self, examples):
        return [examples]

    def fit(self, examples, layers, options):
        return {layer: MeanLevel(np.mean(examples)) for layer in layers}

    def forth(self, batch, levels):
        return dict.fromkeys(levels, batch)

    def back(self, batch, level, features):
        mean = level.mean.item()
        diagnoses = [bnf.Diagnosis(np.array([-abs(x - mean)]), np.array([-5.0]), "") for x in features]
        return RoundTrip(diagnoses, [mean] * len(batch))

    def repair(self, examples, layer, level, judge, options):
        iterates = [examples, judge(examples).rebuilt]
        return Ascent(iterates, torch.tensor([[item.itr for item in judge(x).diagnoses] for x in iterates]))

    def settings(self, levels):
        return {}

    def build(self, layers, settings):
        return {layer: MeanLevel() for layer in layers}


@dataclass
class Shift(TrainingSet):
    offset: float


class FineTunedScalars(Scalars):
    name = "fine-tuned scalars"

    def fit(self, examples, layers, options):
        if not isinstance(examples, Shift):
            return super().fit(examples, layers, options)
        options.results.append(TrainingResult(minutes=1.0, loss=0.5))
        return {layer: MeanLevel(level.mean + examples.offset) for layer, level in options.previous_levels.items()}


def test_a_custom_modality_is_fitted_calibrated_saved_and_repaired(tmp_path):
    path, clean = tmp_path / "guard.safetensors", np.linspace(1, 3, 21)
    Injected(None, ["layer"], Scalars()).fit(clean).calibrate(clean).save(path)
    guard = Injected(None, ["layer"], Scalars())
    with pytest.raises(InputError, match="fit"):
        guard.diagnose([2])
    assert [diagnosis.ok for diagnosis in guard.load(path).diagnose([2.5, 9])] == [True, False]
    assert guard.repair([9]).repaired == [2]
    with pytest.raises(ModelError, match="for scalars, not for fine-tuned scalars"):
        Injected(None, ["layer"], FineTunedScalars()).load(path)


def test_a_training_set_reaches_the_modality_with_the_previous_levels():
    guard = Injected(None, ["layer"], FineTunedScalars()).fit([1, 3]).calibrate(range(20)).fit(Shift(offset=5))
    assert guard.levels["layer"].mean == 7
    assert (guard.thresholds, guard.training_results) == ({}, [TrainingResult(minutes=1.0, loss=0.5)])
