import ssl
import stat

import pytest
from cryptography import x509

from fal_bringup import certificates
from fal_core.config.files import read_config
from fal_core.config.schema import FleetConfig
from fal_core.errors import InputError
from support.commands import run_expecting_error, run_fal


def run_handshake(fleet_directory, host, ca_certificate):
    """Run a TLS handshake in memory, with the strict X.509 checks that Python 3.13 enables by default."""
    server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server_context.load_cert_chain(
        fleet_directory / certificates.SERVER_CERTIFICATE_PATH, fleet_directory / certificates.SERVER_KEY_PATH
    )
    client_context = ssl.create_default_context(cadata=ca_certificate)
    client_context.verify_flags |= ssl.VERIFY_X509_STRICT
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = (
        client_context.wrap_bio(to_client, to_server, server_hostname=host),
        server_context.wrap_bio(to_server, to_client, True),
    )
    for side in (client, server):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


@pytest.fixture
def config_file(tmp_path):
    (tmp_path / "fal.yaml").touch()
    return tmp_path / "fal.yaml"


@pytest.mark.parametrize(
    ("address", "host", "url", "listen_host"),
    [
        ("192.0.2.7", "192.0.2.7", "https://192.0.2.7:8460", "0.0.0.0"),
        (" Fleet.Example. ", "fleet.example", "https://fleet.example:8460", "0.0.0.0"),
        ("[2001:DB8:0::1]", "2001:db8::1", "https://[2001:db8::1]:8460", "::"),
        ("localhost", "localhost", "https://localhost:8460", "127.0.0.1"),
    ],
)
def test_certificate_matches_only_given_addresses(config_file, address, host, url, listen_host):
    certificates.enable_tls(config_file, [address, "second.example"])
    server = read_config(FleetConfig, config_file).server
    assert (server.address, server.host) == (url, listen_host)
    ca_certificate = (config_file.parent / server.tls_authority).read_text()
    for name in (host, "second.example", "127.0.0.1"):
        run_handshake(config_file.parent, name, ca_certificate)
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        run_handshake(config_file.parent, "other.example", ca_certificate)


@pytest.mark.parametrize(
    "address",
    ["", "https://a.example", "a.example:8460", "0.0.0.0", "::", "192.0.2", "192.0.2.256", "a b", "*"],
)
def test_invalid_address_changes_nothing(config_file, address):
    with pytest.raises(InputError, match="give a host name or an IP address"):
        certificates.enable_tls(config_file, ["a.example", address])
    assert list(config_file.parent.iterdir()) == [config_file]
    assert not config_file.read_bytes()


@pytest.mark.parametrize(
    "config_bytes",
    [
        b"# mine\n",
        b"# mine\nserver:\n",
        b"\xef\xbb\xbf# mine\r\nrounds:\r\n  budget: 7\r\n",
        "# mine\nserver: {port: 9000}\nrounds: {budget: 7}".encode("utf-16"),
    ],
)
def test_config_keeps_values_and_comments(config_file, config_bytes):
    config_file.write_bytes(config_bytes)
    before = read_config(FleetConfig, config_file)
    certificates.enable_tls(config_file, ["a.example"])
    after = read_config(FleetConfig, config_file)
    assert (after.rounds, after.server.address) == (before.rounds, f"https://a.example:{before.server.port}")
    assert "# mine" in config_file.read_text()


def test_new_address_reuses_ca(fleet_directory):
    comments = [line for line in (fleet_directory / "fal.yaml").read_text().splitlines() if "# " in line]
    assert run_fal("certificate", "old.example", "--workdir", fleet_directory).returncode == 0
    ca_certificate = (fleet_directory / certificates.CA_CERTIFICATE_PATH).read_text()
    assert (
        "use https://old.example:8460"
        in run_fal("certificate", "new.example", "--workdir", fleet_directory).stdout
    )
    run_handshake(fleet_directory, "new.example", ca_certificate)
    assert [
        line for line in (fleet_directory / "fal.yaml").read_text().splitlines() if "# " in line
    ] == comments
    for key in (certificates.SERVER_KEY_PATH, certificates.CA_KEY_PATH):
        assert stat.S_IMODE((fleet_directory / key).stat().st_mode) == 0o600
    for path in (certificates.CA_CERTIFICATE_PATH, certificates.SERVER_CERTIFICATE_PATH):
        assert (
            x509.load_pem_x509_certificate((fleet_directory / path).read_bytes()).not_valid_before_utc.year
            == 1970
        )

    (fleet_directory / certificates.CA_KEY_PATH).unlink()
    assert "authority.key is missing" in run_expecting_error(
        "certificate", "new.example", "--workdir", fleet_directory
    )


def test_user_certificate_is_not_replaced(config_file):
    config_file.write_text("server: {tls_certificate: mine.pem, tls_key: mine.key}")
    with pytest.raises(InputError, match="certificate of your own"):
        certificates.enable_tls(config_file, ["a.example"])
