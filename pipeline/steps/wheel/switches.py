"""Advice from the build record: the project's own switches, as lines to paste into pipeline.toml."""

import json
import re
from collections.abc import Callable, Iterable, Sequence

from pipeline.model.build_record import Switch

_MOST = 12
_WORDS = [("1", "0"), ("on", "off"), ("true", "false"), ("yes", "no"), ("enabled", "disabled")]
_PAIRS = [(case(on), case(off)) for on, off in _WORDS for case in (str.lower, str.upper, str.title)]
_NEGATIVE = re.compile(r"(^|_)(NO|NOT|SKIP|DISABLE|WITHOUT|PORTABLE|GENERIC)(_|$)", re.IGNORECASE)
_OF_A_LOCAL_BUILD = re.compile(r"FORCE_?(BUILD|COMPILE)|FROM_SOURCE|(NO|SKIP)_(PREBUILT|DOWNLOAD)", re.IGNORECASE)
_OF_THE_PROCESSOR = re.compile(r"NATIVE|MARCH|PORTABLE|SIMD|AVX|SSE\d|FMA|F16C|BMI2|CPU_?(ARCH|TYPE)", re.IGNORECASE)


def for_gpu_code(switches: Sequence[Switch], device: str, given: Iterable[str], backend: str) -> list[str]:
    """Those whose names suggest it come first. The others follow as comments, since a name proves nothing."""
    names = "rocm|hip" if device == "rocm" else device
    likely = re.compile(rf"(^|_)({names}|gpus?|nvcc|backend|device|force_build)$", re.IGNORECASE)
    related = re.compile(rf"{names}|gpu", re.IGNORECASE)
    known = set(given)
    open_ = [each for each in switches if each.kind != "env" or not (each.is_set or each.name in known)]
    chosen = [
        each
        for each in open_
        if (likely.search(each.name) or device in each.choices)
        and not (_NEGATIVE.search(each.name) or _state(each) or each.value == device)
    ]
    others = sorted((each for each in open_ if each not in chosen), key=lambda each: not related.search(each.name))
    lines = _as_toml(chosen, lambda each: _on(each, device), backend)
    comments = [f"# {line}" for each in others for line in _as_toml([each], lambda s: s.value or "", backend)]
    return [*lines, *comments][:_MOST]


def for_portable_code(switches: Sequence[Switch], flags: Sequence[str], backend: str) -> list[str]:
    """The switches that are about the processor, by their names, values or help texts, each turned the other way."""
    found = [
        each
        for each in switches
        if not each.is_set
        and (_OF_THE_PROCESSOR.search(each.name) or any(flag in f"{each.help} {each.value}" for flag in flags))
        and _state(each) is not bool(_NEGATIVE.search(each.name))
    ]
    native = [each for each in found if "native" in f"{each.name} {each.help}".lower()]
    if native and any("=native" in flag for flag in flags):
        found = native
    return _as_toml(found[:_MOST], lambda each: _spelt(each, bool(_NEGATIVE.search(each.name))), backend)


def for_local_build(switches: Sequence[Switch], backend: str) -> list[str]:
    found = [each for each in switches if _OF_A_LOCAL_BUILD.search(each.name) and not (each.is_set or _state(each))]
    return _as_toml(found[:_MOST], lambda each: _spelt(each, True), backend)


def _state(switch: Switch) -> bool | None:
    """Whether it is on, or None if it has no such value."""
    return next((switch.value == pair[0] for pair in _PAIRS if switch.value in pair), None)


def _spelt(switch: Switch, on: bool) -> str:
    """In the project's own spelling: code that defaults to "FALSE" compares with "TRUE"."""
    pair = next((pair for pair in _PAIRS if {switch.value, *switch.choices} & {*pair}), _PAIRS[0])
    return pair[0] if on else pair[1]


def _on(switch: Switch, device: str) -> str:
    takes_a_name = _state(switch) is None and switch.name.upper().endswith(("BACKEND", "DEVICE"))
    return device if device in switch.choices or takes_a_name else _spelt(switch, True)


def _as_toml(switches: Sequence[Switch], value: Callable[[Switch], str], backend: str) -> list[str]:
    env, cmake, meson = ([each for each in switches if each.kind == kind] for kind in ("env", "cmake", "meson"))
    settings: dict[str, object] = {f"env.{each.name}": value(each) for each in env}
    if backend.startswith("scikit_build_core"):
        settings |= {f'config-settings."cmake.define.{each.name}"': value(each) for each in cmake}
    elif cmake:
        settings["env.CMAKE_ARGS"] = " ".join(f"-D{each.name}={value(each)}" for each in cmake)
    if meson:
        settings["config-settings.setup-args"] = [f"-D{each.name}={value(each)}" for each in meson]
    return [f"{key} = {json.dumps(setting)}" for key, setting in settings.items()]
