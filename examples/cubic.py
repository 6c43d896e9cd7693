"""Evidential regression on a plain torch model: y = x³ with noise, seen only on [−4, 4].

python examples/cubic.py   writes cubic.png
"""

import matplotlib.pyplot as plt
import torch
from torch import nn

from nnp_uq.uncertainty import EvidentialLinear, Leverage

torch.manual_seed(0)
torch.set_num_threads(1)
x = torch.linspace(-4, 4, 1000)[:, None]
y = x**3 + 3 * torch.randn_like(x)

body = nn.Sequential(nn.Linear(1, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
head = EvidentialLinear(64)
optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=5e-4)
for _ in range(500):
    for batch in torch.randperm(len(x)).split(100):
        gamma, law = head(body(x[batch]))
        optimiser.zero_grad()
        law.loss(y[batch] - gamma, regulariser=0.03).mean().backward()
        optimiser.step()

grid = torch.linspace(-7, 7, 561)[:, None]
with torch.no_grad():
    gamma, learned = head(body(grid))
    # The potential's way: count ν from the training features, and take β from the residuals.
    leverage = Leverage(64)
    leverage.fit(body(x), groups=torch.zeros(len(x), dtype=torch.int64))
    hat = leverage(body(grid), torch.zeros(len(grid), dtype=torch.int64)) * 64 / len(x)
    noise = (y - head(body(x))[0]).square().mean()
    counted = learned._replace(nu=1 / hat, beta=noise * (learned.alpha - 1))

figure, axes = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey="row", layout="constrained")
at, mean = grid[:, 0], gamma[:, 0]
for (top, bottom), name, law in zip(
    axes.T, ("learned", "counted"), (learned, counted), strict=True
):
    variance = law.epistemic_variance + law.aleatoric_variance
    share = law.epistemic_variance / variance
    band = 2 * variance.sqrt()
    top.fill_between(at, mean - band, mean + band, alpha=0.3, label="± 2 standard deviations")
    top.plot(x, y, "k.", ms=1, label="data")
    top.plot(at, at**3, "k--", lw=1, label="x³")
    top.plot(at, mean, label="γ")
    top.set(title=f"ν {name}", ylim=(-250, 250))
    bottom.plot(at, share.clamp(max=1 - 2e-6))
    bottom.axvspan(-4, 4, color="0.9")
    bottom.set(xlabel="x", yscale="logit", ylim=(0.003, 1 - 1e-6))
    middle, outside = share[at.abs() < 2].mean(), share[at.abs() > 4].mean()
    print(f"ν {name}: the epistemic share is {middle:.3f} in the middle, {outside:.3f} outside")
axes[0, 0].legend()
axes[1, 0].set_ylabel("epistemic share of the variance")
figure.savefig("cubic.png", dpi=100)
