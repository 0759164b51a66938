"""Create the cloud's TLS certificate, and configure the cloud to accept robots on other machines."""

from argparse import ArgumentParser, Namespace

from fal_bringup.cli.options import add_workdir_option


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "addresses",
        nargs="+",
        metavar="ADDRESS",
        help="this machine's host names or IP addresses; new robots use the first",
    )
    add_workdir_option(parser)


def run(args: Namespace) -> None:
    from fal_bringup import certificates
    from fal_cloud.fleet import CONFIG_FILE_NAME, Fleet

    previous = Fleet(args.workdir).config.server
    server = certificates.enable_tls(args.workdir / CONFIG_FILE_NAME, args.addresses)
    print(f"From its next start, the cloud listens on {server.host}, and is reached at {server.address}.")
    print(f"The certificate's SHA-256 fingerprint is {certificates.get_fingerprint(args.workdir)}.")
    if previous.tls_authority is None:
        print("Add robots now. Existing robots must be revoked and added again.")
    elif previous.address != server.address:
        print(f"Existing robots use {previous.address} until you change cloud.url in their config files.")
