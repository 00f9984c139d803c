"""Plain text as LaTeX source, and an estimate of how wide LaTeX sets it."""

import unicodedata
from functools import cache

_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After the end of a row, these three would be read as its arguments.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",  # the text font has a closing quote in its place
}
# What pdfLaTeX sets beside ASCII, with no package: these, and Latin letters with an accent.
_SETTABLE = "ŁłØøßÆæŒœ“”—…·°±\u2018\u2019\u2013\xd7"
_ACCENTED = "ÀÁÂÃÄÅÇÈÉÊËÌÍÎÏÑÒÓÔÕÖÙÚÛÜÝàáâãäåçèéêëìíîïñòóôõöùúûüýÿĆćČčĚěŃńŐőŘřŚśŞşŠšŰűŹźŻżŽž"

# The widths of Computer Modern's characters in ems, rounded up into a few classes.
_EMS_BY_CLASS = {
    "il.,:;!'|[]\u2018\u2019": 0.28,
    " -fj": 0.34,
    "I()rst": 0.40,
    "cez": 0.45,
    "0123456789ago/*$_{}\\~^“”": 0.50,
    'Jkqvxy"?': 0.53,
    "Sbdhnpu": 0.56,
    "EFLPZ": 0.69,
    "BCTw": 0.73,
    "AHNRUVXY": 0.75,
    "DGKOQ&+<=>@": 0.79,
    "m#%": 0.84,
    "M": 0.92,
}
_EMS = {character: ems for members, ems in _EMS_BY_CLASS.items() for character in members}
_WIDEST_EMS = 1.07
_POINTS_PER_EM = 8.5  # at \footnotesize, in a document of 10 points


def _is_settable(character: str) -> bool:
    return character.isascii() or character in _SETTABLE or character in _ACCENTED


def _code_point(character: str) -> str:
    return f"U+{ord(character):04X}"


def escape(text: str) -> str:
    """Write text so that LaTeX prints it as it is.

    A character that would stop pdfLaTeX, such as 猫, prints there as its code point. XeLaTeX and
    LuaLaTeX, which alone define \\Umathchar, get the character itself.
    """
    source = []
    for character in text:
        if _is_settable(character):
            source.append(_ESCAPES.get(character, character))
        else:
            source.append(
                rf"\ifdefined\Umathchar {character}\else({_code_point(character)})\fi{{}}"
            )
    return "".join(source)


@cache
def _character_width(character: str) -> float:
    if not _is_settable(character):
        return width_of(f"({_code_point(character)})")
    without_accent = unicodedata.normalize("NFD", character)[0]
    return _POINTS_PER_EM * _EMS.get(without_accent, _WIDEST_EMS)


def width_of(text: str) -> float:
    """Estimate a text's width in a table, in points."""
    return sum(map(_character_width, text))
