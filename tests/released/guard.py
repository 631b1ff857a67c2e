"""python guard.py FILE prints the diagnoses of a saved guard. With --fit, it first fits and saves one."""

import json
import sys

import torch
from torch import nn

import bnf


def make_wave(rows, columns, step):
    """No random numbers, so that the model and data are the same in any PyTorch."""
    return torch.sin(step * torch.arange(rows * columns, dtype=torch.float64) ** 2).float().view(rows, columns)


model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
with torch.no_grad():
    for parameter in model.parameters():
        parameter.copy_(make_wave(1, parameter.numel(), 0.7).view_as(parameter))
data = make_wave(404, 2, 1.1) @ torch.tensor([[1.0, 1, 0, 0.5], [0, 0.5, 1, -1]]) + 0.02 * make_wave(404, 4, 2.3)
train, calibration, new = data.split([300, 100, 4])
new[2:, 1] += 4

guard = bnf.inject(model, layer="0")
if "--fit" in sys.argv:
    torch.manual_seed(0)
    guard.fit(train, steps=300).calibrate(calibration).save(sys.argv[1])
else:
    guard.load(sys.argv[1])
for diagnosis in guard.diagnose(new):
    print(json.dumps({"ok": diagnosis.ok, "itr": round(diagnosis.itr, 4), "weakest": diagnosis.weakest}))
