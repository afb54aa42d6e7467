"""The webhook's flags and variables. After a change, run `python -m hack.generate`."""

from dataclasses import dataclass

from shared.admission import AdmissionSettings
from shared.settings import BadSetting, integer, port_number, setting


@dataclass(frozen=True)
class Settings(AdmissionSettings):
    """Applies pod-spec patches and Istio settings to pool pods at admission. Lists are comma-separated."""

    port: int = setting(integer(1, 65535), "8443")
    """Port on which the API server calls the webhook, over TLS."""
    metrics_port: int = setting(port_number, "0")
    """Port that serves /metrics and the health probes without TLS. 0 for none."""
    controller_url: str = setting(str, "")
    """URL of the controllers' --eviction-port. If empty, every eviction is allowed."""
    tls_cert: str = setting(str, "")
    """PEM file with the serving certificate. It is reloaded when it changes."""
    tls_key: str = setting(str, "")
    """PEM file with the certificate's private key."""

    def __post_init__(self) -> None:
        if not (self.tls_cert and self.tls_key):
            raise BadSetting("--tls-cert and --tls-key are required")
