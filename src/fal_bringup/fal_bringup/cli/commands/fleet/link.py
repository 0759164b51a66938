"""Print a single-use sign-in link for the web app."""

from argparse import ArgumentParser, Namespace

from fal_bringup.cli.options import add_workdir_option


def add_arguments(parser: ArgumentParser) -> None:
    add_workdir_option(parser)


def run(args: Namespace) -> None:
    from fal_cloud.fleet import Fleet
    from fal_cloud.web.sessions import create_sign_in_link

    print(create_sign_in_link(Fleet(args.workdir)))
