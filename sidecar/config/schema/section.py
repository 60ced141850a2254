"""What every section of the settings is made of."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=1)]
CountOrZero = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
# It may be written in any letter case, as in a header, and is kept in lower case.
ClassName = Annotated[str, Meta(extra={"lower": True})]
Concurrency = Count | Literal["auto"] | None


class ConfigSection(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass
