"""Redraw figures 1 and 2 of Vlassis and Kröse (1999), in vlassis-kroese.png."""

import matplotlib.pyplot as plt
import numpy as np

import subjmap
from subjmap_envs.shapes import ROOMS
from subjmap_plugins.features.pca import PrincipalComponents

LINE = -0.6
room, rng = ROOMS["paper"], np.random.default_rng(0)
positions = rng.uniform(-1, 1, (1500, 2))
positions = positions[room.is_free(positions)][:1000]
scans = rng.normal(room.cast(positions, np.radians(np.arange(360))), 0.01)

known = subjmap.AppearanceMap(features=PrincipalComponents(components=360), density="rbf")
known.fit(scans, positions)

figure = plt.figure(figsize=(12, 7), layout="constrained")
axes = figure.subplot_mosaic(
    "abe;cde", per_subplot_kw={"cd": {"projection": "3d"}}, width_ratios=[1, 1, 1.1]
)

x, y = np.meshgrid(*[np.linspace(-0.995, 0.995, 200)] * 2)
solid = ~room.is_free(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
axes["a"].contourf(x, y, solid, [0.5, 1], colors="grey")
axes["a"].plot(*positions.T, ".", markersize=2)
axes["a"].axhline(LINE, color="crimson")
axes["a"].set(title="1a. The room", aspect="equal")

means, variances = known.density.moments(np.column_stack([x[0], np.full(len(x), LINE)]))
nearby = np.abs(positions[:, 1] - LINE) < 0.05
axes["b"].plot(positions[nearby, 0], known.sensor.features(scans[nearby])[:, 0], ".")
axes["b"].plot(x[0], means[:, 0], "k")
for sign in (-2, 2):
    axes["b"].plot(x[0], means[:, 0] + sign * np.sqrt(variances[:, 0]), "k--", linewidth=0.8)
axes["b"].set(title="1b. Component 1 along the line, ± 2σ", xlabel="x")

x, y = x[::5, ::5], y[::5, ::5]
surfaces, _ = known.density.moments(np.column_stack([x.ravel(), y.ravel()]))
for panel, component in (("c", 0), ("d", 2)):
    axes[panel].plot_surface(x, y, surfaces[:, component].reshape(x.shape), cmap="viridis")
    axes[panel].set(title=f"1{panel}. The mean of component {component + 1}", xlabel="x")

axes["e"].semilogx(np.arange(360) + 1, known.feature_risks(), ".-", linewidth=0.6)
axes["e"].set(title="2. Localization risk of each component", xlabel="component")
figure.savefig("vlassis-kroese.png", dpi=90)
