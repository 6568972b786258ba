"""What every section of the settings is built from."""

import re
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

HOOK = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")


def check_hook_name(name: str) -> str:
    if not HOOK.fullmatch(name):
        raise ValueError("Name a function as module:function, such as hooks:explain.")
    return name


HookName = Annotated[str, AfterValidator(check_hook_name)]
Count = Annotated[int, Field(ge=1, le=10**9)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)
