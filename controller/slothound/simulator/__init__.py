"""A stand-in server with a known ground truth, in its own process. It shares no code with `slothound.protocol`."""

from typing import Literal, get_args

# They are declared here so that `--help` and the scenario's model can name them without loading the simulator.
SimulatorProfile = Literal["llama-server", "fixed", "backpressure"]
PROFILES: tuple[SimulatorProfile, ...] = get_args(SimulatorProfile)
