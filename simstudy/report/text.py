"""Text for every output format. A `str` is always shown as typed; only `symbol` and `math` typeset."""

import html
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from functools import lru_cache

# fmt: off
_GREEK = dict(zip(
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "  # noqa: SIM905
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(),
    "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", strict=True,
))
_MATH = {letter: rf"\{name}" for name, letter in _GREEK.items()} | {
    "<": "<", ">": ">", "|": "|", "\\": r"\backslash", "{": r"\{", "}": r"\}", "$": r"\$", "−": "-",
    "±": r"\pm", "×": r"\times", "≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty",
    "·": r"\cdot", "µ": r"\mu", "°": r"^\circ", "→": r"\rightarrow", "†": r"\dagger",
    "‡": r"\ddagger",
    "ℓ": r"\ell", "χ": r"\chi",
} | {chr(0x2080 + digit): f"_{digit}" for digit in range(10)} | {
    raised: f"^{digit}" for digit, raised in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")
}
_LATEX = {character: f"${command}$" for character, command in _MATH.items()} | {
    "&": r"\&", "%": r"\%", "#": r"\#", "_": r"\_", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    '"': r"\texttt{\char34}", "`": "{`}", "–": "--", "—": "---", "…": r"\dots{}", "\xa0": "~",
}
# fmt: on
#: What pdflatex sets in its default font encoding: these characters, and ASCII letters with these accents.
_SETTABLE = "ßæÆœŒøØłŁı‘’“”¡¿"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_ACCENT_COMMANDS = dict(zip(_ACCENTS, "`'^~=u.\"rHvc", strict=True))
_LOWERED, _RAISED = "₀₁₂₃₄₅₆₇₈₉", "⁰¹²³⁴⁵⁶⁷⁸⁹"
_NAME = re.compile(r"([A-Za-z]+)(?:_(\w+))?(\[.*\])?", re.ASCII)


@dataclass(frozen=True)
class Text:
    """The same words, ready for each format. Add it to a `str` or another `Text` with `+`."""

    plain: str  # terminal and CSV
    latex: str
    html: str
    markdown: str
    figure: str  # matplotlib
    shown: str  # the characters a reader sees, for judging widths

    def __add__(self, other: Words) -> Text:
        return join("", [self, other])

    def __radd__(self, other: str) -> Text:
        return join("", [other, self])


Words = str | Text


@lru_cache(maxsize=4096)
def text(words: Words) -> Text:
    """Escape a string for every format. Line breaks and control characters become spaces."""
    if isinstance(words, Text):
        return words
    plain = re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", unicodedata.normalize("NFC", words))
    latex = "".join(_latex_character(part) for part in re.sub(r"(?<=-)(?=-)|(?<=')(?=')", "\0", plain))
    if plain.lstrip()[:1] in ("[", "*"):  # or it would be read as an argument of the \\ before it
        latex = "{}" + latex
    markdown = re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", plain)
    return Text(plain, latex, html.escape(plain), markdown, _for_figure(plain), plain)


def _for_figure(plain: str) -> str:
    """Raised and lowered digits are typeset, since matplotlib finds no glyph for them beside a formula."""

    def typeset(run: re.Match[str]) -> str:
        place = "_" if run[0][0] in _LOWERED else "^"
        return f"${place}{{{unicodedata.normalize('NFKC', run[0])}}}$"

    return re.sub(f"[{_LOWERED}]+|[{_RAISED}]+", typeset, plain.replace("$", r"\$"))


def join(separator: str, parts: Iterable[Words]) -> Text:
    pieces = [vars(text(part)).values() for part in parts]
    return Text(*(glue.join(same) for glue, *same in zip(astuple(text(separator)), *pieces, strict=True)))


def math(base: str, subscript: str = "") -> Text:
    """A letter or a Greek letter's name, with a subscript of letters and digits: `math("alpha", "sigma")`."""
    latex, markup, shown = _atom(base)
    if subscript:
        lower = _atom(subscript)
        latex, markup, shown = f"{latex}_{{{lower[0]}}}", f"{markup}<sub>{lower[1]}</sub>", shown + lower[2]
    plain = f"{base}_{subscript}" if subscript else base
    return Text(plain, f"${latex}$", markup, markup, f"${latex}$", shown)


def superscript(letters: str) -> Text:
    markup, latex = f"<sup>{letters}</sup>", rf"$^\mathrm{{{letters}}}$"
    return Text(f" {letters}", latex, markup, markup, latex, letters)


@lru_cache(maxsize=4096)
def symbol(name: str) -> Text:
    """A parameter's name, typeset if it starts with a Greek letter's name or is a single letter."""
    match = _NAME.fullmatch(name)
    if not match or not (match[1] in _GREEK or len(match[1]) == 1):
        return text(name)
    base, subscript, brackets = match.groups("")
    if "_" in subscript or (len(base) == 1 and len(subscript) == 1 and subscript.isalpha()):
        return text(name)
    if len(base) == 1 and len(subscript) > 3 and subscript not in _GREEK:  # n_subjects is a word
        return text(name)
    return math(base, subscript) + brackets


def _atom(name: str) -> tuple[str, str, str]:
    """LaTeX, HTML and visible forms of a Greek letter's name, a letter or a word, after any digits."""
    digits, word = re.findall(r"(\d*)(.*)", name)[0]
    if word in _GREEK:
        return rf"{digits}\{word}", digits + _GREEK[word], digits + _GREEK[word]
    if len(word) == 1:
        return name, f"{digits}<i>{word}</i>", name
    return (rf"\mathrm{{{name}}}" if word else name), name, name


def _latex_character(character: str) -> str:
    if character == "\0":  # marks a ligature to break
        return "{}"
    if character in _LATEX:
        return _LATEX[character]
    if character.isascii() or character in _SETTABLE:
        return character
    parts = unicodedata.normalize("NFD", character)
    if parts[0].isascii() and parts[1:] in _ACCENT_COMMANDS:
        return f"\\{_ACCENT_COMMANDS[parts[1:]]}{{{parts[0]}}}"
    # XeLaTeX and LuaLaTeX can set any character; pdflatex would stop, so it gets the code point.
    return rf"\ifdefined\Umathchar {character}\else [U+{ord(character):04X}]\fi{{}}"
