"""A list and a dict that record their own mutation.

`index_to_key` and `key_to_index` must be a real list and dict with O(1) access, so each is cached.
A caller may still mutate the result. The cache then reads `is_modified` and builds a new one.
"""

from collections.abc import Callable
from typing import Any

from growvec.tokens import Token


def _track_mutation(method: Callable[..., Any]) -> Any:
    def call_method(self: "TrackedList | TrackedDict", /, *arguments: Any, **options: Any) -> Any:
        self.is_modified = True
        return method(self, *arguments, **options)

    return call_method


class TrackedList(list[Token]):
    is_modified = False

    __setitem__ = _track_mutation(list.__setitem__)
    __delitem__ = _track_mutation(list.__delitem__)
    __iadd__ = _track_mutation(list.__iadd__)
    __imul__ = _track_mutation(list.__imul__)
    append = _track_mutation(list.append)
    clear = _track_mutation(list.clear)
    extend = _track_mutation(list.extend)
    insert = _track_mutation(list.insert)
    pop = _track_mutation(list.pop)
    remove = _track_mutation(list.remove)
    reverse = _track_mutation(list.reverse)
    sort = _track_mutation(list.sort)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain list, which loads without growvec."""
        return list, (), None, iter(self)


class TrackedDict(dict[Token, int]):
    is_modified = False

    __setitem__ = _track_mutation(dict.__setitem__)
    __delitem__ = _track_mutation(dict.__delitem__)
    __ior__ = _track_mutation(dict.__ior__)
    clear = _track_mutation(dict.clear)
    pop = _track_mutation(dict.pop)
    popitem = _track_mutation(dict.popitem)
    setdefault = _track_mutation(dict.setdefault)
    update = _track_mutation(dict.update)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain dict, which loads without growvec."""
        return dict, (), None, None, iter(self.items())
