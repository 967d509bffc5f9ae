"""How the service is started, and its limits."""

from pydantic import BaseModel

TOKEN_VARIABLE = "OBLIGOR_TOKEN"
MOST_BYTES = 8 * 2**20
MOST_CASES = 1000
MOST_ROWS = 50_000
MOST_TEXT = 10_000


class Settings(BaseModel):
    model: str
    tables: dict[str, str] = {}
    cases: str | None = None
    peers: str | None = None
    allow_stale: list[str] = []
    log: str | None = None


class Refusal(Exception):
    """A request that cannot be scored."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
