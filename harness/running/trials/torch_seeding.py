"""Seeds torch's global generators for a trial, without importing torch for a method that does not use it."""

import sys


class TorchSeeder:
    """A seed that is set before torch is imported is applied after the import, so the draws are the same either way."""

    def __init__(self) -> None:
        self._pending_seed: int | None = None

    def set_seed(self, random_seed: int) -> None:
        self._pending_seed = random_seed
        self.apply_pending_seed()

    def apply_pending_seed(self) -> None:
        """Call this after each import. It does nothing until torch has finished importing."""
        torch = sys.modules.get("torch")
        if self._pending_seed is not None and torch and not getattr(torch.__spec__, "_initializing", False):
            random_seed, self._pending_seed = self._pending_seed, None
            torch.manual_seed(random_seed)
