"""`python -m benchmarks.verse PROBLEM.toml PULSE.csv`: classical VERSE (Conolly et al. 1988).

It gives a pulse for the nominal gradient the least energy in the same duration, and judges that.
"""

import sys

import numpy as np
from scipy.optimize import brentq

from jaxrl.envs.pulse import load_problem
from jaxrl.envs.pulse.problem import Hardware
from jaxrl.experiments.rf import files, verdict
from jaxrl.experiments.rf.config import Reading
from jaxrl.experiments.rf.waveform import Shaped, Waveform


def verse(pulse: Waveform, hardware: Hardware, parts: int = 32) -> Waveform:
    """Returns the pulse with an amplitude as even as the gradient's two limits allow."""
    b1_uT, samples = pulse.b1_uT.repeat(parts), len(pulse.b1_uT)
    step_s, nominal = pulse.duration_s / len(b1_uT), hardware.nominal_mT_m
    # At the slew limit, the square of the speed grows by the same amount in each part.
    rise = 2 * 0.999 * 1000 * hardware.slew_T_m_s / nominal * step_s * np.arange(len(b1_uT))

    def times_s(level_uT: float) -> np.ndarray:
        squares = np.minimum(level_uT / (np.abs(b1_uT) + 1e-9), hardware.max_mT_m / nominal) ** 2
        squares = np.minimum.accumulate(squares - rise) + rise
        squares = np.minimum.accumulate((squares + rise)[::-1])[::-1] - rise
        return np.r_[0, np.cumsum(step_s / np.sqrt(squares))]

    level_uT = brentq(lambda x: times_s(x)[-1] - pulse.duration_s, 1e-3, 1e3)
    edges_s = np.linspace(0, pulse.duration_s, samples + 1)

    def means(x: np.ndarray) -> np.ndarray:
        return np.diff(np.interp(edges_s, times_s(level_uT), np.r_[0, np.cumsum(x)])) / parts

    gradient = Shaped(nominal * means(np.ones(len(b1_uT))), hardware)
    return Waveform(means(b1_uT), pulse.duration_s, gradient=gradient)


if __name__ == "__main__":
    problem = load_problem(sys.argv[1])
    if problem.gradient is None:
        sys.exit("the problem needs a table [gradient]")
    given = files.read_pulse(sys.argv[2], Reading(), usual_s=problem.duration_s)
    found = verdict.judge(problem, verse(given, problem.gradient))
    print(f"energy {found.energy:.3f}; {found.failure() or 'all limits hold'}")
