"""What `init` saw and did not translate. It is printed, and written at the end of pipeline.toml."""

from pipeline.common.masking import mask_urls

_LONGEST_QUOTE = 100


class Notes:
    def __init__(self) -> None:
        self.lines: list[str] = []

    def add(self, where: str, text: str, reason: str, *, whole: bool = False) -> None:
        quoted = mask_urls(" ".join(text.split()))
        quoted = quoted if whole or len(quoted) <= _LONGEST_QUOTE else f"{quoted[:_LONGEST_QUOTE]}..."
        line = "".join(letter if letter.isprintable() else "?" for letter in f"{where}: `{quoted}`: {reason}")
        if line not in self.lines:
            self.lines.append(line)
