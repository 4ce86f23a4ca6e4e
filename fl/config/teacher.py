"""Data drawn from a known kernel."""

from fl.config.fields import Count, Natural, NonNegative, Positive, section


@section
class TeacherOptions:
    teacher: str = "rbf"
    """The true kernel: rbf, matern12, matern32, matern52, matern or linear."""
    lengthscale: Positive = 0.5
    """The teacher's lengthscale."""
    smoothness: Positive = 1.5
    """ν of the `matern` teacher, or s on the torus."""
    noise: NonNegative = 0.1
    """Noise sd."""
    n_train: Natural = 100
    """Training rows; 0 gives the prior."""
    n_test: Count = 256
    """Test rows."""
    dim: Count = 1
    """Inputs."""
    tasks: Count = 1
    """Functions drawn from the one kernel."""
