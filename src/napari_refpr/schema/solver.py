"""The settings of the solver."""

from typing import Literal

from pydantic import Field

from .settings import Device, Settings

Method = Literal["default", "direct", "paper", "squared", "hio", "amplitude-flow"]


class SolverSettings(Settings):
    layers: int | None = Field(
        None,
        ge=0,
        le=100_000,
        title="Iterations",
        description="The exact number of iterations (layers of the unrolled network). None: until convergence.",
    )
    method: Method = Field(
        "default",
        title="Method",
        description="The default; direct, which is a hologram's Fourier filter or back-propagation; or a baseline: "
        "gradient descent (Hyder et al.), Wirtinger flow, hybrid input-output or amplitude flow.",
    )
    prior: bool = Field(
        True,
        title="Denoising prior",
        description="Apply a denoiser in each iteration. It has no effect on noise-free frames.",
    )
    keep_layers: bool = Field(False, title="Keep iterations", description="Store the image after every iteration.")
    uncertainty: bool = Field(False, title="Uncertainty", description="Also estimate each pixel's RMS error.")
    device: Device = "auto"
