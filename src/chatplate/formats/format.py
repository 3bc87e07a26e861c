"""Everything that probing finds. Each part is probed when first asked for, and once."""

from chatplate.fitting import Fitter
from chatplate.formats.prober import Prober


class Format:
    def __init__(self, fitter: Fitter) -> None:
        self.prober = Prober(fitter)

    @property
    def variables(self) -> frozenset[str]:
        return self.prober.renderer.program.variables

    @property
    def stop(self) -> tuple[str, ...]:
        return ()
