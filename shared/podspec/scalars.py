"""What an unquoted YAML scalar means to kubectl, Helm and Fission, which share one Go library.

PyYAML differs: to it `22:30` is 1350, `2024-01-02` a date, and `1e3`, `0o17` and `y` are text.
"""

import re
import struct

_WORDS: dict[str, bool | float | None] = {
    spelling: value
    for value, words in (
        (True, "y yes true on"),
        (False, "n no false off"),
        (None, "~ null"),
        (float("inf"), ".inf +.inf"),
        (float("-inf"), "-.inf"),
    )
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None, **dict.fromkeys((".nan", ".NaN", ".NAN"), float("nan"))}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]+|0o[0-7]+|0b[01]+|(?P<octal>0[0-7]*)|[1-9][0-9]*)", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_FLOAT32_MAX = 3.4e38


def meaning(plain: str) -> str | int | float | bool | None:
    if plain in _WORDS:
        return _WORDS[plain]
    digits = plain if plain.startswith("_") else plain.replace("_", "")
    if len(digits) < 100 and (match := _INTEGER.fullmatch(digits)):
        number = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and abs(float(digits)) != float("inf"):
        return float(digits)
    return plain


def as_text(value: int | float) -> str:
    """For a number or a boolean where text is wanted. A fraction keeps the digits of a 32-bit float."""
    if isinstance(value, int) or not abs(value) < _FLOAT32_MAX:
        return str(value).lower()
    single = struct.pack("f", value)
    (rounded,) = struct.unpack("f", single)
    spellings = (f"{rounded:.{decimals}e}" for decimals in range(9))
    shortest = next(text for text in spellings if struct.pack("f", float(text)) == single)
    exponent = int(shortest.partition("e")[2])
    return repr(float(shortest)).removesuffix(".0") if -4 <= exponent < 6 else shortest
