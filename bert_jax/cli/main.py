"""Choosing the verb, parsing its flags, and turning its outcome into an exit code."""

import difflib
import importlib
import json
import logging
import os
import sys
import textwrap
import traceback
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

from absl import flags

from bert_jax.cli.allocator import keep_freed_memory
from bert_jax.cli.config_flags import CONFIG_OVERRIDE
from bert_jax.errors import BertJaxError, InputError, Interrupted, is_denied

VERBS = (
    *("prepare", "pretrain", "compile", "tune", "finetune", "evaluate", "probe", "predict"),
    *("mine", "features", "fill-mask", "average", "export", "sweep", "ladder", "report"),
)
_HELP = ("--help", "-h", "--helpshort", "--helpfull")


def main() -> NoReturn:
    keep_freed_memory()
    code, all_hosts_exit = run(sys.argv[1:])
    if not all_hosts_exit:
        # At exit JAX would wait minutes for the other hosts, which are waiting for this one.
        sys.stderr.flush()
        os._exit(code)
    sys.exit(code)


def run(argv: Sequence[str]) -> tuple[int, bool]:
    """Runs a verb. Returns the exit code, and whether all other hosts are exiting too."""
    _log_to_stderr()
    try:
        if (result := _dispatch(argv)) is not None:
            print(json.dumps(result), flush=True)
        return 0, True
    except BertJaxError as error:
        print(f"bert-jax: {error}", file=sys.stderr)
        return error.exit_code, error.on_all_hosts
    except KeyboardInterrupt:
        print("bert-jax: interrupted.", file=sys.stderr)
        return Interrupted.exit_code, False
    except OSError as error:
        print(f"bert-jax: {error}", file=sys.stderr)
        if is_denied(error):  # Trying again would not help.
            return InputError.exit_code, False
    except Exception:
        traceback.print_exc()
    return BertJaxError.exit_code, False


def _dispatch(argv: Sequence[str]) -> dict[str, Any] | None:
    if not argv or argv[0] in (*_HELP, "help"):
        print(_overview())
        return None
    if argv[0] not in VERBS:
        raise InputError(f"There is no verb {argv[0]}. {_suggestion(argv[0], VERBS)}")
    verb, values = _module(argv[0]), flags.FlagValues()
    verb.define(values)
    flags.DEFINE_multi_string(
        "import", [], "A Python file or module that registers parts of your own.", values
    )
    end = argv.index("--") if "--" in argv else len(argv)
    if set(argv[:end]) & set(_HELP):
        print(_verb_help(verb, values))
        return None
    flags.FLAGS.mark_as_parsed()  # Grain and Orbax read flags of their own.
    values.set_gnu_getopt(True)
    try:
        rest = values([argv[0], *_gather_overrides(argv[1:end], values), *argv[end:]])[1:]
    except flags.UnrecognizedFlagError as error:
        known = [f"--{name}" for name in values]
        raise InputError(
            f"{argv[0]} has no flag --{error.flagname}. {_suggestion(f'--{error.flagname}', known)}"
        ) from None
    except flags.Error as error:
        raise InputError(f"{error}\nSee bert-jax {argv[0]} --help.") from None
    if rest and not getattr(verb, "TAKES_ARGUMENTS", False):
        raise InputError(f"{argv[0]} takes only flags, not {rest[0]!r}. Separate paths by commas.")
    getattr(verb, "before_jax", lambda: None)()
    for name in values["import"].value or []:
        from bert_jax.config.files import import_parts

        import_parts(name)
    return verb.run(values, rest)


def _gather_overrides(argv: Sequence[str], values: flags.FlagValues) -> list[str]:
    """Rewrites each `--config.KEY=VALUE` as a use of the one flag that collects them."""
    if CONFIG_OVERRIDE not in values:
        return list(argv)
    rewritten, arguments = [], list(argv)
    while arguments:
        argument = arguments.pop(0)
        if argument.startswith("--config."):
            if "=" not in argument:
                has_value = arguments and not arguments[0].startswith("--")
                argument += f"={arguments.pop(0) if has_value else True}"
            argument = f"--{CONFIG_OVERRIDE}={argument.removeprefix('--config.')}"
        rewritten.append(argument)
    return rewritten


def _module(verb: str) -> ModuleType:
    return importlib.import_module(f"bert_jax.cli.{verb.replace('-', '_')}")


def _suggestion(word: str, known: Sequence[str]) -> str:
    near = difflib.get_close_matches(word, known, n=1, cutoff=0.7)
    return f"Did you mean {near[0]}?" if near else f"There are {', '.join(known)}."


def _overview() -> str:
    rows = [f"  {verb:<10} {(_module(verb).__doc__ or '').splitlines()[0]}" for verb in VERBS]
    return "\n".join(["bert-jax VERB [FLAGS]", "", *rows, "", "For more: bert-jax VERB --help"])


def _verb_help(verb: ModuleType, values: flags.FlagValues) -> str:
    lines = [verb.__doc__ or ""]
    for name in values:
        flag = values[name]
        default = "" if flag.default in (None, []) else f" (default: {flag.default})"
        text = (flag.help or "").split(";\n")[0] + default
        lines += [f"  --{name}", textwrap.indent(textwrap.fill(text, 90), " " * 6)]
    return "\n".join(lines)


def _log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", stream=sys.stderr)
    logging.getLogger("bert_jax").setLevel(logging.INFO)
    logging.getLogger("absl").setLevel(logging.ERROR)  # Orbax narrates every save.
