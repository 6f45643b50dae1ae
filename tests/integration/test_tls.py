import socket
import ssl

import pytest
import trustme

from cxr_admin_ui.server import serving
from cxr_node.faults import SetupError
from cxr_node.network import tls
from cxr_node.receiving.listener import listening
from cxr_node.settings.tls import ClientTls
from cxr_worker.versions.registry import Registry
from tests.support.orthanc import Orthanc
from tests.support.outbox import couriers, post, small_image, wait_for_error
from tests.support.pacs import echo
from tests.support.processes import free_port, wait_until
from tests.support.radiographs import radiograph


def secure_orthanc(site, pki, identity):
    node = {"AET": "CXR_TRIAGE", "Host": "127.0.0.1", "Port": site.port, "UseDicomTls": True}
    return Orthanc(
        site.folder,
        DicomModalities={"triage": node},
        DicomTlsEnabled=True,
        DicomTlsCertificate=identity["certificate"],
        DicomTlsPrivateKey=identity["private_key"],
        DicomTlsTrustedCertificates=pki.ca,
        DicomTlsRemoteCertificateRequired=True,
    )


def listener(site, **settings):
    site.configure(listener=settings)
    return listening(site.settings, site.store, lambda: None)


def client(pki, identity=None):
    context = ssl.create_default_context(cafile=pki.ca)
    if identity:
        context.load_cert_chain(*identity.values())
    return context, "127.0.0.1"


def test_orthanc_and_the_node_exchange_objects_with_certificates_on_both_sides(site, pki):
    with secure_orthanc(site, pki, pki.local) as orthanc:
        with listener(site, tls=pki.local | {"client_ca": pki.ca}):
            orthanc.push_to_node(orthanc.upload(radiograph()))
        assert len(site.rows()) == 1

        result = post(site)
        refused = [
            (True, "certificate is not trusted"),
            ({"ca": pki.ca}, "TLS failed"),
            ({"ca": pki.ca, "server_name": "pacs.example.org"} | pki.local, "mismatch"),
            ({"ca": pki.ca} | pki.forged, "TLS failed"),
            (False, "no DICOM answer"),
        ]
        for security, error in refused:
            site.configure(destinations=[orthanc.destination | {"tls": security}])
            with couriers(site):
                wait_for_error(site, error)
        assert not orthanc.study(result.StudyInstanceUID)

        site.configure(destinations=[orthanc.destination | {"tls": {"ca": pki.ca} | pki.local}])
        with couriers(site):
            wait_until(lambda: orthanc.study(result.StudyInstanceUID), "the result")


def test_an_orthanc_with_a_forged_certificate_can_neither_send_nor_receive(site, pki, caplog):
    with secure_orthanc(site, pki, pki.forged) as orthanc:
        with (
            listener(site, tls=pki.local | {"client_ca": pki.ca}),
            pytest.raises(OSError, match="500"),
        ):
            orthanc.push_to_node(orthanc.upload(small_image()))
        assert not site.rows()
        assert "from a caller at 127.0.0.1: its certificate is not trusted" in caplog.text

        site.configure(destinations=[orthanc.destination | {"tls": {"ca": pki.ca} | pki.local}])
        post(site)
        with couriers(site):
            wait_for_error(site, "certificate is not trusted")


def test_a_client_certificate_is_needed_only_with_a_client_ca(site, pki):
    with listener(site, tls=pki.local):
        assert echo(site.port, tls_args=client(pki))
        assert not echo(site.port)
    with listener(site, tls=pki.local | {"client_ca": pki.ca}):
        assert not echo(site.port, tls_args=client(pki))
        assert echo(site.port, tls_args=client(pki, pki.local))


def test_neither_dicom_nor_the_web_agrees_to_rsa_key_exchange(site):
    authority, file = trustme.CA(), site.folder / "rsa.pem"
    leaf = authority.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
    leaf.private_key_and_cert_chain_pem.write_to_path(file)

    def shake_hands(port, cipher):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.configure_trust(context)
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(cipher)
        with socket.create_connection(("127.0.0.1", port)) as plain:
            context.wrap_socket(plain, server_hostname="127.0.0.1").close()

    site.configure(web={"certificate": file, "run_jobs": False})
    Registry(site.settings, site.store).initialise()
    with listener(site, tls={"certificate": file}), serving(site.settings, site.store):
        for port in (site.port, site.web_port):
            shake_hands(port, "ECDHE-RSA-AES128-GCM-SHA256")
            for cipher in ("AES128-GCM-SHA256", "ECDHE-RSA-AES128-SHA"):
                with pytest.raises(ssl.SSLError):
                    shake_hands(port, cipher)
    offered = {cipher["kea"] for cipher in tls.client_context(ClientTls()).get_ciphers()}
    assert offered == {"kx-any", "kx-ecdhe", "kx-dhe"}  # The first is TLS 1.3's.


def test_tls_can_have_a_port_of_its_own(site, pki):
    port = free_port()
    with listener(site, tls=pki.local | {"port": port}):
        assert echo(site.port)
        assert echo(port, tls_args=client(pki))


def test_probes_and_stalled_handshakes_keep_nobody_out(site, pki):
    with listener(site, tls=pki.local, max_associations=1):
        probes = [socket.create_connection(("127.0.0.1", site.port)) for _ in range(12)]
        for probe in probes[:4]:
            probe.sendall(b"\x16\x03\x01")
        context, name = client(pki)
        probes[4:8] = [context.wrap_socket(each, server_hostname=name) for each in probes[4:8]]
        assert echo(site.port, tls_args=client(pki))
        for probe in probes[:4]:  # They are still being waited for, so they were not in the way.
            with pytest.raises(BlockingIOError):
                probe.recv(1, socket.MSG_DONTWAIT)
        for probe in probes:
            probe.close()


def test_a_caller_is_admitted_only_from_an_allowed_address(site, caplog):
    with listener(site, allowed_addresses=["192.0.2.0/24", "::1"]):
        assert not echo(site.port)
        wait_until(lambda: "not in listener.allowed_addresses" in caplog.text, "the log")
    with listener(site, allowed_addresses=["192.0.2.0/24", "127.0.0.1"]):
        assert echo(site.port)


def test_a_key_that_does_not_fit_stops_the_start_and_is_named(site, pki):
    files = pki.local | {"private_key": pki.forged["private_key"]}
    with pytest.raises(SetupError, match=r"forged\.key"), listener(site, tls=files):
        pass
