"""Synthetic names and facts."""

from collections.abc import Callable

from faker import Faker

_NAME_POOL = 100


class PersonGenerator:
    """Draws names and facts. No fact follows from a name, so none can be guessed from one."""

    def __init__(self, seed: int) -> None:
        self._fake = fake = Faker("en_US", use_weighting=False)
        fake.seed_instance(seed)
        self._first = [fake.unique.first_name() for _ in range(_NAME_POOL)]
        self._last = [fake.unique.last_name() for _ in range(_NAME_POOL)]
        self._words = [fake.unique.word().lower() for _ in range(_NAME_POOL)]
        # Domains and telephone numbers are from the ranges reserved for examples and fiction.
        self._makers: dict[str, Callable[[], str]] = {
            "email": lambda: (
                f"{fake.random.choice(self._words)}{fake.numerify('####')}"
                f"@{fake.safe_domain_name()}"
            ),
            "phone": lambda: fake.numerify("$##-555-01##"),
            "birth_city": fake.city,
            "drivers_license": lambda: fake.bothify("?######").upper(),
        }
        self._taken: list[str] = []

    def name(self) -> str:
        return f"{self._fake.random.choice(self._first)} {self._fake.random.choice(self._last)}"

    def facts(self) -> dict[str, str]:
        return {field: make() for field, make in self._makers.items()}

    def distinct(self) -> tuple[str, dict[str, str]]:
        """Draw a person with no value that contains another person's, or is contained in it."""
        name = self._fresh(self.name)
        return name, {field: self._fresh(make) for field, make in self._makers.items()}

    def _fresh(self, make: Callable[[], str]) -> str:
        while True:
            value = make()
            folded = value.casefold()
            if not any(folded in other or other in folded for other in self._taken):
                self._taken.append(folded)
                return value
