"""Prints what an installed launcher's own parser takes: each flag with its spellings and variables."""

import argparse
import json
import os
import sys


class Recorded(dict):
    """An environment that notes what is asked of it."""

    asked = []

    def get(self, name, default=None):
        self.asked.append(name)
        return default


def parser_in(function):
    def catch(parser, *_, **__):
        raise LookupError(parser)

    argparse.ArgumentParser.parse_known_args = argparse.ArgumentParser.parse_args = catch
    try:
        function()
    except LookupError as caught:
        return caught.args[0]


def describe(parser, variables):
    for action in parser._actions:
        if not action.option_strings or action.dest == "help":
            continue
        for flag in (option for option in action.option_strings if option.startswith("--")):
            prefixes = (flag[:length] for length in range(3, len(flag)))
            unique = [p for p in prefixes if [found[0] for found in parser._get_option_tuples(p)] == [action]]
            short = [option for option in action.option_strings if not option.startswith("--")]
            yield {
                "flag": flag,
                "switch": action.nargs == 0,
                "spellings": short + [prefix for prefix in unique if prefix not in parser._option_string_actions],
                "variables": [name for name, dest in variables.items() if dest == action.dest],
            }


if sys.argv[1] == "torch":
    from torch.distributed.run import get_args_parser

    os.environ = Recorded()  # noqa: B003
    parser = get_args_parser()
    options = list(describe(parser, {name: name[4:].lower() for name in Recorded.asked if name.startswith("PET_")}))
else:
    from paddle.distributed.fleet import launch as fleetrun
    from paddle.distributed.launch.context import args_envs

    variables = {name: dest for name, (dest, _) in args_envs.env_args_mapping.items()}
    options = list(describe(parser_in(args_envs.parse_args), variables))
    # The launcher hands what it does not know to its predecessor.
    options += [{**option, "spellings": []} for option in describe(parser_in(fleetrun._parse_args), {})]
print(json.dumps(options))
