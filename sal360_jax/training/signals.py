"""How the loop learns that it should stop. The commands fill this in; under the Python API no signal ever comes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator


@dataclasses.dataclass
class Signals:
    exit_at_once: Callable[[int], None] = lambda number: None
    caught: list[int] = dataclasses.field(default_factory=list)
    has_unsaved_work: bool = True

    @contextlib.contextmanager
    def nothing_to_save(self) -> Iterator[None]:
        """Within it a signal ends the process, and does not wait for the next step."""
        self.has_unsaved_work = False
        try:
            if self.caught:
                self.exit_at_once(self.caught[0])
            yield
        finally:
            self.has_unsaved_work = True


SignalCatcher = Callable[[], contextlib.AbstractContextManager[Signals]]
